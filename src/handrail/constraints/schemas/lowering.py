"""From a schema to nodes: references, and the keywords that combine schemas."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from referencing.exceptions import Unresolvable
from referencing.jsonschema import lookup_recursive_ref

from handrail.constraints.patterns.parse import parse
from handrail.constraints.schemas import drafts
from handrail.constraints.schemas.algebra import Algebra, with_member
from handrail.constraints.schemas.documents import Documents, fault, pointer_of
from handrail.constraints.schemas.drafts import Draft
from handrail.constraints.schemas.keywords import Child, constant_shapes, typed_shapes
from handrail.constraints.schemas.shapes import ANY, EVERYTHING, NOTHING, Array, Members, Node, Object, Shape
from handrail.errors import ConstraintError, first_line

#: Under `unevaluated*`, every combination of up to this many branches of an `anyOf` is followed.
MAX_COMBINED_BRANCHES = 4

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Lowering:
    def __init__(self, documents: Documents, algebra: Algebra) -> None:
        self._documents, self._algebra = documents, algebra
        self._nodes: dict[tuple[int, tuple[str, ...]], Node] = {}
        self._dynamic = not documents.keys.isdisjoint(_REFERENCES[1:])
        self.tracks_evaluation = not documents.keys.isdisjoint(("unevaluatedItems", "unevaluatedProperties"))
        #: By `id`: the schemas that were lowered, each with its keywords that count.
        self.lowered: dict[int, Mapping[str, Any]] = {}
        resolver = None
        if not documents.keys.isdisjoint(_REFERENCES):
            resource = documents.draft.specification.create_resource(documents.root)
            resolver = documents.registry().resolver_with_root(resource)
        self.root = self._node(documents.root, resolver, documents.draft)

    def shapes(self) -> Iterator[Shape]:
        """Of the schemas that have been lowered."""
        return (shape for node in list(self._nodes.values()) for shape in vars(node).get("shapes", ()))

    def _node(self, schema: Any, resolver: Any, draft: Draft) -> Node:
        if isinstance(schema, bool):
            return ANY if schema else NOTHING
        if drafts.KEYWORDS.isdisjoint(schema):
            return ANY
        # A dynamic reference means what the outermost resources on the way to it say.
        way = [uri for uri, _ in resolver.dynamic_scope()] if self._dynamic else []
        key = id(schema), tuple(dict.fromkeys(reversed(way)))
        if key not in self._nodes:
            pointer = self._documents.pointers.get(id(schema), "")
            self._nodes[key] = Node(pointer, partial(self._checked_shapes, schema, resolver, draft, pointer))
        return self._nodes[key]

    def _checked_shapes(
        self, given: dict[str, Any], resolver: Any, draft: Draft, pointer: str
    ) -> Sequence[Shape]:
        if draft.lone_refs and "$ref" in given:
            schema = {"$ref": given["$ref"]}
        else:
            schema = {key: value for key, value in given.items() if key in draft.keywords}
        self.lowered[id(given)] = schema
        try:
            _check_patterns(schema, pointer)
            return self._shapes(schema, resolver, draft, pointer)
        except (TypeError, AttributeError, ZeroDivisionError) as error:
            # The meta-schema does not look under unknown keywords, but a `$ref` may lead there.
            raise fault(
                "malformed", pointer, f"a keyword has a value of the wrong kind ({first_line(error)})"
            ) from None

    def _shapes(
        self, schema: Mapping[str, Any], resolver: Any, draft: Draft, pointer: str
    ) -> Sequence[Shape]:
        def child(each: Any) -> Node:
            inner = resolver
            if resolver and isinstance(each, dict) and isinstance(each.get("$id", each.get("id")), str):
                inner = resolver.in_subresource(draft.specification.create_resource(each))
            return self._node(each, inner, draft)

        shapes: Sequence[Shape] = list(typed_shapes(schema, child))
        early: Sequence[Shape] = EVERYTHING
        before_properties = "properties" in schema
        for keyword, value in schema.items():
            before_properties = before_properties and keyword != "properties"
            if keyword in _REFERENCES:
                factors: list[Sequence[Shape]] = [
                    self._target(keyword, value, resolver, draft, pointer).shapes
                ]
            else:
                factors = list(self._factors(keyword, schema, child, pointer))
            for factor in factors:  # Keys are ordered as the schema's text brings them up.
                if before_properties and keyword in ("allOf", "anyOf", "$ref"):
                    early = self._algebra.intersect(early, factor)
                else:
                    shapes = self._algebra.intersect(shapes, factor)
        shapes = self._algebra.intersect(early, shapes)
        # These take away, and taking away is cheapest from what is known most exactly.
        if "oneOf" in schema:
            shapes = self._one_of(shapes, list(map(child, schema["oneOf"])), _precedes("oneOf", schema))
        if "not" in schema:
            shapes = self._algebra.subtract(shapes, child(schema["not"]).shapes)
        return [self._unevaluated(shape, schema, child) for shape in shapes]

    def _target(self, keyword: str, reference: str, resolver: Any, draft: Draft, pointer: str) -> Node:
        try:
            found = (
                lookup_recursive_ref(resolver) if keyword == "$recursiveRef" else resolver.lookup(reference)
            )
        except (Unresolvable, ValueError):
            hint = (
                ""
                if reference.startswith("#")
                else ". Nothing is fetched: pass it in `documents` (--document)"
            )
            raise fault(
                "incomplete", f"{pointer}/{keyword}", f"{reference!r} cannot be found{hint}"
            ) from None
        if not isinstance(found.contents, dict | bool):
            raise fault("malformed", f"{pointer}/{keyword}", f"{reference!r} is not a schema")
        if not reference.startswith("#"):
            uri = self._documents.pointers.get(id(found.contents), "").partition("#")[0]
            draft = drafts.declared(found.resolver.lookup("#").contents) or self._documents.drafts.get(
                uri, draft
            )
        return self._node(found.contents, found.resolver, draft)

    def _factors(
        self, keyword: str, schema: Mapping[str, Any], child: Child, pointer: str
    ) -> Iterator[Sequence[Shape]]:
        """The sets that a value must lie in, for one keyword."""
        algebra, value = self._algebra, schema[keyword]
        if keyword in ("const", "enum"):
            yield constant_shapes([value] if keyword == "const" else value, pointer)
        elif keyword == "allOf":
            yield from (child(each).shapes for each in value)
        elif keyword == "anyOf":
            branches = list(map(child, value))
            # What is evaluated is the union over all branches that hold, so each combination is a case.
            combine = self.tracks_evaluation and len(branches) <= MAX_COMBINED_BRANCHES
            sizes = range(1, len(branches) + 1 if combine else 2)
            cases = (
                algebra.all_of(case) for size in sizes for case in itertools.combinations(branches, size)
            )
            yield [shape for case in cases for shape in case.shapes]
        elif keyword == "if" and ("then" in schema or "else" in schema or self.tracks_evaluation):
            condition = child(value).shapes
            then, otherwise = (child(schema.get(name, True)).shapes for name in ("then", "else"))
            yield algebra.intersect(condition, then) + algebra.subtract(otherwise, condition)
        elif keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for key, needs in value.items():
                absent = with_member(key, NOTHING)
                consequence = (
                    [Object(required=tuple(needs))] if isinstance(needs, list) else child(needs).shapes
                )
                present = algebra.intersect([Object(required=(key,))], consequence)
                yield [*(shape for shape in EVERYTHING if not isinstance(shape, Object)), absent, *present]

    def _one_of(self, shapes: Sequence[Shape], branches: list[Node], branch_first: bool) -> list[Shape]:
        algebra, found = self._algebra, []
        for n, branch in enumerate(branches):
            own = algebra.intersect(*((branch.shapes, shapes) if branch_first else (shapes, branch.shapes)))
            found += algebra.subtract(
                own, [s for other in branches[:n] + branches[n + 1 :] for s in other.shapes]
            )
        return found

    def _unevaluated(self, shape: Shape, schema: Mapping[str, Any], child: Child) -> Shape:
        if isinstance(shape, Object) and "unevaluatedProperties" in schema:
            evaluated = [members for members in shape.members if members.evaluates]
            if all(members.other is None for members in evaluated):
                named = {key: ANY for members in evaluated for key in members.named}
                patterns = tuple((pattern, ANY) for members in evaluated for pattern, _ in members.patterns)
                rest = Members(named, patterns, child(schema["unevaluatedProperties"]))
                return replace(shape, members=(*shape.members, rest))
        if isinstance(shape, Array) and "unevaluatedItems" in schema and shape.evaluated < float("inf"):
            algebra = self._algebra
            allowed = algebra.any_of([child(schema["unevaluatedItems"]), *shape.evaluated_by])
            prefix = (
                n if at < shape.evaluated else algebra.all_of([n, allowed])
                for at, n in enumerate(shape.prefix)
            )
            after = algebra.all_of([shape.rest, allowed])
            return replace(shape, prefix=tuple(prefix), rest=after, evaluated=float("inf"))
        return shape


def _precedes(keyword: str, schema: Mapping[str, Any]) -> bool:
    return "properties" in schema and list(schema).index(keyword) < list(schema).index("properties")


def _check_patterns(schema: Mapping[str, Any], pointer: str) -> None:
    places = {("patternProperties", pattern): pattern for pattern in schema.get("patternProperties", ())}
    for path, pattern in [
        *places.items(),
        *([(("pattern",), schema["pattern"])] if "pattern" in schema else []),
    ]:
        try:
            parse(pattern, "narrow")
        except ConstraintError as error:
            raise fault("not enforceable", pointer + pointer_of(path), f"in this pattern, {error}") from None
