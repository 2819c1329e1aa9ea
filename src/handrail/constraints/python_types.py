"""Python types as JSON Schemas, tightened so that Pydantic takes what they allow."""

from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from handrail.constraints.schemas.documents import pointer_of
from handrail.constraints.schemas.formats import NAIVE_DATE_TIME
from handrail.errors import ConstraintError, GenerationError, first_line

_KEY_PATTERNS = {
    "int": r"^(0|-?[1-9][0-9]{0,17})$",
    "float": r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?$",
    "bool": "^(true|false)$",
}
_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-V[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
_HOST_AND_PATH = r"://([a-z][a-z0-9]*(-[a-z0-9]+)*\.)*[a-z][a-z0-9]*(-[a-z0-9]+)*(:[0-9]{1,4})?([/?#]|$)"


class PythonType:
    def __init__(self, kind: Any) -> None:
        if kind is None or isinstance(kind, str | bytes | int | float | list | tuple | set):
            raise ConstraintError(
                f"A constraint is a JSON Schema (a dict), a type, Regex, Choice or Grammar, "
                f"not a {type(kind).__name__} value."
            )
        try:
            self._adapter = kind if isinstance(kind, pydantic.TypeAdapter) else pydantic.TypeAdapter(kind)
            self.schema = self._adapter.json_schema(schema_generator=_Tight)
        except Exception as error:  # Users' types run their own code here.
            raise ConstraintError(f"Pydantic has no JSON Schema for this type: {first_line(error)}") from None

    def read(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = pointer_of(first["loc"]) or "its root"
            raise GenerationError(f"The type rejects the answer at {where} ({first['type']}).") from error
        except Exception as error:
            raise GenerationError(
                f"The type's own code raised {type(error).__name__} on the answer."
            ) from error


class _Tight(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().typed_dict_schema(schema))

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """A tag with a default is optional in its class, but the union cannot do without it."""
        found = super().tagged_union_schema(schema)
        tag = found.get("discriminator", {}).get("propertyName")
        return {**found, "required": [tag]} if tag else found

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Pydantic states bounds for the number form only, and digits for the string form only."""
        found = super().decimal_schema(schema)
        if "anyOf" not in found:
            return found
        number, places, digits = (
            dict(found["anyOf"][0]),
            schema.get("decimal_places"),
            schema.get("max_digits"),
        )
        if places is None and digits is None:
            return {"anyOf": [number]} if len(number) > 1 else {"anyOf": [number, _DECIMAL_STRING]}

        def form(places: int) -> dict[str, Any]:
            limit = 10 ** ((digits or 0) - places)
            size = {} if digits is None else {"exclusiveMinimum": -limit, "exclusiveMaximum": limit}
            return {"multipleOf": float(f"1e-{places}"), **size}

        return {**number, "anyOf": [form(n) for n in ([places] if places is not None else range(digits + 1))]}

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        found = super().dict_schema(schema)
        if pattern := _KEY_PATTERNS.get(schema.get("keys_schema", {}).get("type")):
            found["propertyNames"] = {"pattern": pattern}
        return {"additionalProperties": False, **found} if "patternProperties" in found else found

    def url_schema(self, schema: Any) -> dict[str, Any]:
        schemes = "|".join(name.replace("+", r"\+") for name in schema.get("allowed_schemes") or ["[a-z]+"])
        return {**super().url_schema(schema), "pattern": f"^({schemes}){_HOST_AND_PATH}"}

    def uuid_schema(self, schema: Any) -> dict[str, Any]:
        version = {"pattern": _UUID.replace("V", str(schema["version"]))} if schema.get("version") else {}
        return {**super().uuid_schema(schema), **version}

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": NAIVE_DATE_TIME}
        return super().datetime_schema(schema)


_DECIMAL_STRING = {"type": "string", "pattern": r"^[+-]?[0-9]{1,30}(\.[0-9]{1,30})?$"}


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """By default a class takes any other key and drops it. A model would spend its budget on those."""
    return {"additionalProperties": False, **schema} if "properties" in schema else schema
