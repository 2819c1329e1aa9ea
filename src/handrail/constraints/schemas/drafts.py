"""The drafts of JSON Schema, and the keywords that each asserts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jsonschema_rs as rs
import referencing
import referencing.jsonschema as specs


@dataclass(frozen=True, eq=False)
class Draft:
    name: str
    keywords: frozenset[str]
    specification: referencing.Specification[Any]
    validator: Callable[..., rs.Validator]
    #: Until 2019-09, a `$ref` hides the keywords beside it.
    lone_refs: bool

    @property
    def uri(self) -> str:
        if self.lone_refs:
            return f"http://json-schema.org/draft-0{self.name}/schema#"
        return f"https://json-schema.org/draft/{self.name}/schema"


_4 = frozenset(
    "$ref type enum format pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum "  # noqa: SIM905
    "multipleOf items additionalItems minItems maxItems uniqueItems properties patternProperties "
    "additionalProperties required minProperties maxProperties dependencies allOf anyOf oneOf not".split()
)
_6 = _4 | {"const", "contains", "propertyNames"}
_7 = _6 | {"if", "then", "else"}
# `dependencies` was split in 2019-09, but validators still honour it, and so do we.
_2019 = _7 | {"dependentRequired", "dependentSchemas", "minContains", "maxContains", "$recursiveRef"}
_2019 |= {"unevaluatedItems", "unevaluatedProperties"}
_2020 = _2019 - {"additionalItems", "$recursiveRef"} | {"prefixItems", "$dynamicRef"}

DRAFTS = {
    "draft/2020-12": Draft("2020-12", _2020, specs.DRAFT202012, rs.Draft202012Validator, False),
    "draft/2019-09": Draft("2019-09", _2019, specs.DRAFT201909, rs.Draft201909Validator, False),
    "draft-07": Draft("7", _7, specs.DRAFT7, rs.Draft7Validator, True),
    "draft-06": Draft("6", _6, specs.DRAFT6, rs.Draft6Validator, True),
    "draft-04": Draft("4", _4, specs.DRAFT4, rs.Draft4Validator, True),
}
#: Every keyword that some draft asserts.
KEYWORDS = _2019 | _2020


def declared(schema: Any) -> Draft | None:
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    return next((draft for mark, draft in DRAFTS.items() if isinstance(uri, str) and mark in uri), None)
