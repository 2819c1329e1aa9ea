"""Lowering each type's own keywords to a shape of that type."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from handrail.constraints.schemas import numbers, shapes
from handrail.constraints.schemas.formats import FORMATS
from handrail.constraints.schemas.numbers import Number, exact
from handrail.constraints.schemas.shapes import (
    ANY,
    Array,
    Contains,
    Literals,
    Members,
    Node,
    Object,
    Shape,
    String,
)

#: Gives the node of a subschema.
Child = Callable[[Any], Node]
#: Those keywords of a schema that its draft asserts.
Keywords = Mapping[str, Any]

_TYPES = ("null", "boolean", "number", "string", "array", "object")
_ARRAY = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"}
_OBJECT = {"properties", "patternProperties", "additionalProperties", "required", "propertyNames"}
_OBJECT |= {"minProperties", "maxProperties"}


def typed_shapes(schema: Keywords, child: Child) -> Iterator[Shape]:
    kinds = schema.get("type", _TYPES)
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if "null" in kinds:
        yield shapes.NULL
    if "boolean" in kinds:
        yield shapes.BOOLEAN
    if ("number" in kinds or "integer" in kinds) and (number := _number(schema, "number" not in kinds)):
        yield number
    if "string" in kinds:
        patterns = (schema.get("pattern"), FORMATS.get(schema.get("format", "")))
        yield String(*_bounds(schema, "Length"), patterns=tuple(filter(None, patterns)))
    if "array" in kinds:
        yield shapes.ANY_ARRAY if _ARRAY.isdisjoint(schema) else _array(schema, child)
    if "object" in kinds:
        yield shapes.ANY_OBJECT if _OBJECT.isdisjoint(schema) else _object(schema, child)


def constant_shapes(values: list[Any], pointer: str) -> list[Shape]:
    def node(value: Any) -> Node:
        return Node(pointer, lambda: constant_shapes([value], pointer))

    scalars = [value for value in values if not isinstance(value, list | dict)]
    found: list[Shape] = [Literals.of(scalars)] if scalars else []
    for value in values:
        if isinstance(value, list):
            found.append(Array(least=len(value), most=len(value), prefix=tuple(map(node, value))))
        elif isinstance(value, dict):
            members = Members({key: node(item) for key, item in value.items()}, (), shapes.NOTHING, False)
            found.append(Object(members=(members,), required=tuple(value), demanded=tuple(value)))
    return found


def _bounds(schema: Keywords, noun: str, least: int = 0) -> tuple[int, float]:
    least = int(schema.get(f"min{noun}", least))
    return least, int(schema[f"max{noun}"]) if f"max{noun}" in schema else math.inf


def _number(schema: Keywords, integer: bool) -> Number | None:
    rules = [Number(step=exact(schema["multipleOf"]))] if "multipleOf" in schema else []
    for side, name in (("low", "inimum"), ("high", "aximum")):
        bound, exclusive = schema.get(f"m{name}"), schema.get(f"exclusiveM{name}")
        # In draft 4, `exclusiveMinimum` is a flag on `minimum`. Later it is a bound of its own.
        for value, is_open in ((bound, exclusive is True), (exclusive, True)):
            if value is not None and not isinstance(value, bool):
                given: dict[str, Any] = {side: exact(value), f"{side}_open": is_open}
                rules.append(Number(**given))
    number: Number | None = numbers.INTEGER if integer else shapes.ANY_NUMBER
    for rule in rules:
        number = number and numbers.both(number, rule)
    return number


def _array(schema: Keywords, child: Child) -> Array:
    prefix, rest = schema.get("prefixItems", []), schema.get("items")
    if isinstance(rest, list):
        prefix, rest = rest, schema.get("additionalItems")
    contained = [child(schema["contains"])] if "contains" in schema else []
    contains = tuple(Contains(node, *_bounds(schema, "Contains", 1)) for node in contained)
    least, most = _bounds(schema, "Items")
    return Array(
        least=least,
        most=min(most, len(prefix)) if rest is False else most,
        prefix=tuple(map(child, prefix)),
        rest=ANY if rest is None else child(rest),
        unique=bool(schema.get("uniqueItems")),
        contains=contains,
        evaluated=len(prefix) if rest is None else math.inf,
        evaluated_by=tuple(contained),
    )


def _object(schema: Keywords, child: Child) -> Object:
    members = Members(
        {key: child(each) for key, each in schema.get("properties", {}).items()},
        tuple((pattern, child(each)) for pattern, each in schema.get("patternProperties", {}).items()),
        child(schema["additionalProperties"]) if "additionalProperties" in schema else None,
    )
    least, most = _bounds(schema, "Properties")
    required = tuple(dict.fromkeys(schema.get("required", ())))
    names = (child(schema["propertyNames"]),) if "propertyNames" in schema else ()
    return Object(
        least=least,
        most=most,
        members=(members,),
        required=required,
        names=names,
        listed=tuple(members.named),
        demanded=required,
    )
