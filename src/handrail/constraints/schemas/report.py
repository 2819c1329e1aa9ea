"""How a compiled schema is enforced, keyword by keyword."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from handrail.constraints.schemas.algebra import MAX_SHAPES
from handrail.constraints.schemas.documents import pointer_of, subschemas
from handrail.constraints.schemas.drafts import KEYWORDS
from handrail.constraints.schemas.formats import EXACT_FORMATS, FORMATS
from handrail.constraints.schemas.keywords import Keywords
from handrail.constraints.schemas.lowering import MAX_COMBINED_BRANCHES
from handrail.constraints.schemas.schema import Schema
from handrail.constraints.schemas.shapes import Container, String

_DISPUTED = re.compile(r"(?:^|[^\\])(?:\\\\)*\\[DWSbB]")
_NEEDS = {"then": "if", "else": "if", "additionalItems": "items"}
_NEEDS |= {"minContains": "contains", "maxContains": "contains"}
#: exact: all valid values can be written. subset: only some can. ignored: it asserts nothing.
Enforcement: TypeAlias = Literal["exact", "subset", "ignored"]


@dataclass(frozen=True, slots=True)
class Finding:
    pointer: str
    keyword: str
    enforcement: Enforcement
    note: str = ""


def findings(schema: Schema) -> Iterator[Finding]:
    documents, lowered = schema.documents, schema.lowering.lowered
    # `unevaluated*` is tracked only through a bounded number of alternatives.
    hit_limit = any(len(each.get("anyOf", ())) > MAX_COMBINED_BRANCHES for each in lowered.values())
    hit_limit |= any(isinstance(shape, Container) and shape.also for shape in schema.lowering.shapes())
    for given in subschemas([documents.root, *documents.others.values()]):
        if (active := lowered.get(id(given))) is not None:
            for keyword in (keyword for keyword in given if keyword in KEYWORDS or keyword == "nullable"):
                pointer = documents.pointers[id(given)] + pointer_of([keyword])
                yield Finding(pointer, keyword, *_judge(keyword, active, schema, hit_limit))


def _judge(keyword: str, active: Keywords, schema: Schema, hit_limit: bool) -> tuple[Enforcement, str]:
    if keyword == "nullable":
        return "exact", "OpenAPI's keyword"
    if keyword not in active:
        draft = schema.documents.draft
        hidden = draft.lone_refs and "$ref" in active
        return "ignored", f"in draft {draft.name}, {'$ref hides it' if hidden else 'it is no keyword'}"
    value = active[keyword]
    if keyword in _NEEDS and _NEEDS[keyword] not in active:
        return "ignored", f"it has no effect without {_NEEDS[keyword]}"
    if keyword == "format" and value not in FORMATS:
        return "ignored", "an unknown format is an annotation"
    if keyword == "format" and value not in EXACT_FORMATS:
        return "subset", "rare forms that validators disagree about are not written"
    for pattern in [value] if keyword == "pattern" else value if keyword == "patternProperties" else ():
        language = String(patterns=(pattern,)).language
        if language.shortest(language.start) is None:
            return "subset", "no string was found that matches, so none is written"
        if _DISPUTED.search(pattern):
            return "subset", "characters that ECMAScript and Python class differently are not written"
    if keyword.startswith("unevaluated") and hit_limit:
        limits = f"{MAX_COMBINED_BRANCHES} branches or {MAX_SHAPES} cases"
        return "subset", f"past {limits}, not all count as evaluating"
    return "exact", ""
