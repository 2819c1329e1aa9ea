"""Adding `additionalProperties: false`, for callers who mean `properties` to name every key."""

import copy
from collections.abc import Iterator
from typing import Any

from handrail.constraints.schemas.documents import subschemas

# With these, several schemas apply to one value, and closing one could rule out what another names.
_COMPOSING = {"allOf", "oneOf", "not", "if", "dependencies", "dependentRequired", "dependentSchemas"}
_ABOUT_OTHER_KEYS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties"}


def closed(schema: Any) -> Any:
    """A copy that allows a subset of the schema's values. Composed schemas stay open."""
    closing = copy.deepcopy(schema)
    if any("$ref" in part for each in filter(_composes, subschemas(closing)) for part in subschemas(each)):
        return closing
    for each in _standing_alone(closing):
        named, required = each.get("properties"), each.get("required")
        if not isinstance(named, dict) or not _ABOUT_OTHER_KEYS.isdisjoint(each):
            continue
        if not isinstance(required, list) or all(key in [*named] for key in required):
            each["additionalProperties"] = False
    return closing


def _standing_alone(schema: Any) -> Iterator[dict[str, Any]]:
    if not isinstance(schema, dict) or _composes(schema):
        return
    yield schema
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            value = list(value.values())
        elif key not in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            continue
        for child in value if isinstance(value, list) else [value]:
            yield from _standing_alone(child)


def _composes(schema: dict[str, Any]) -> bool:
    if "properties" in schema or "required" in schema:
        return not schema.keys().isdisjoint({*_COMPOSING, "anyOf", "$ref"})
    used = schema.keys() & _COMPOSING
    # Pydantic wraps a lone `$ref` in `allOf`, and writes a tagged union as `oneOf`.
    wraps = used == {"allOf"} and isinstance(schema["allOf"], list) and len(schema["allOf"]) == 1
    return bool(used) and not (wraps or (used == {"oneOf"} and "discriminator" in schema))
