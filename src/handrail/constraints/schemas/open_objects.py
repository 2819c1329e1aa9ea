"""Closing the objects of a schema, for callers who mean `properties` to name every key."""

import copy
from typing import Any

from handrail.constraints.schemas.documents import subschemas

# Beside these, closing an object could rule out more than unnamed keys.
_COMPOSING = {"allOf", "oneOf", "not", "if", "dependencies", "dependentRequired", "dependentSchemas"}
_ABOUT_OTHER_KEYS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties"}


def closed(schema: Any) -> Any:
    """Whatever is valid under the copy is valid under the schema. Where that is in doubt, nothing changes."""
    closing = copy.deepcopy(schema)
    parts = list(subschemas(closing))
    named = [each for each in parts if isinstance(each.get("properties"), dict)]
    about_keys = [each for each in parts if "properties" in each or "required" in each]
    if any(map(_composes, parts)) or any("anyOf" in each or "$ref" in each for each in about_keys):
        return closing
    for each in named:
        required = each.get("required")
        listed = not isinstance(required, list) or all(key in [*each["properties"]] for key in required)
        if listed and _ABOUT_OTHER_KEYS.isdisjoint(each):
            each["additionalProperties"] = False
    return closing


def _composes(schema: dict[str, Any]) -> bool:
    """Pydantic wraps a lone `$ref` in `allOf`, and writes a tagged union as `oneOf`. Neither counts."""
    alone = isinstance(schema.get("allOf"), list) and len(schema["allOf"]) == 1 and "properties" not in schema
    return bool(schema.keys() & _COMPOSING - ({"allOf"} if alone else set()) - _tagged(schema))


def _tagged(schema: dict[str, Any]) -> set[str]:
    return {"oneOf"} if "discriminator" in schema and "properties" not in schema else set()
