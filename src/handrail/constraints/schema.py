"""From a JSON Schema to a grammar and a validator, or to an error that says where the fault is."""

import json
import math
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
from llguidance import LLMatcher

from handrail.constraints.matcher import Matcher, byte_lexicon
from handrail.errors import ConstraintError, first_line

MAX_SCHEMA_BYTES = 2_000_000
MAX_SCHEMA_DEPTH = 100

_FORM: Any = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "whitespace_pattern": None,
    "lenient": False,
    "coerce_one_of": False,
}
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_SINGLES = ("items", "additionalProperties", "additionalItems")


def serialise(schema: Any) -> str:
    _check_json(schema, "", 0, [MAX_SCHEMA_BYTES])
    return json.dumps(schema, ensure_ascii=False)


def validator_for(schema: Any) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        raise fault("malformed", pointer_of(error.instance_path), first_line(error.message)) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise fault("malformed", "", first_line(error)) from None


def grammar_for(schema: Any) -> str:
    if reason := _refusal(schema):
        raise fault("not enforceable", _locate(schema, schema, "", reason), reason)
    return _grammar(schema)


def fault(kind: str, pointer: str, reason: str) -> ConstraintError:
    return ConstraintError(f"The schema is {kind} at {pointer or 'its root'}: {reason}", pointer)


def pointer_of(path: Any) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _grammar(schema: Any) -> str:
    wrapped = {"allOf": [schema]} if isinstance(schema, bool) else schema
    return LLMatcher.grammar_from_json_schema(json.dumps(wrapped), overrides=_FORM)


def _refusal(schema: Any) -> str | None:
    try:
        Matcher.start(_grammar(schema), byte_lexicon())
    except ValueError as error:
        return first_line(error)
    return None


def _locate(root: Any, schema: Any, pointer: str, reason: str) -> str:
    for step, child in _children(schema):
        shared = {key: root[key] for key in ("$defs", "definitions") if key in root}
        if isinstance(child, dict) and _refusal({**shared, **child}) == reason:
            return _locate(root, child, pointer + step, reason)
    return pointer


def _children(schema: Any) -> Iterator[tuple[str, Any]]:
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _MAPS and isinstance(value, dict):
            yield from ((pointer_of([key, name]), child) for name, child in value.items())
        elif key in _LISTS and isinstance(value, list):
            yield from ((pointer_of([key, n]), child) for n, child in enumerate(value))
        elif key in _SINGLES:
            yield pointer_of([key]), value


def _check_json(value: Any, pointer: str, depth: int, room: list[int]) -> None:
    """`room` is counted down as we go, so a cycle or a YAML alias bomb is refused as soon as it is large."""
    room[0] -= 2 + (len(value) if isinstance(value, str) else 0)
    if room[0] < 0:
        raise fault("too large", "", f"the limit is {MAX_SCHEMA_BYTES} bytes.")
    if depth > MAX_SCHEMA_DEPTH:
        raise fault("too deep", pointer, f"the limit is {MAX_SCHEMA_DEPTH} levels.")
    if isinstance(value, dict):
        for key, child in value.items():
            if not isinstance(key, str):
                raise fault("malformed", pointer, f"the key {key!r} is not a string. In YAML, quote it.")
            _check_json(key, pointer, depth, room)
            _check_json(child, pointer + pointer_of([key]), depth + 1, room)
    elif isinstance(value, list | tuple):
        for index, child in enumerate(value):
            _check_json(child, f"{pointer}/{index}", depth + 1, room)
    elif isinstance(value, str):
        if not value.isascii() and any("\ud800" <= char <= "\udfff" for char in value):
            raise fault("malformed", pointer, "the text is not valid Unicode.")
    elif not (value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))):
        raise fault("malformed", pointer, f"{str(value)[:40]} ({type(value).__name__}) is not a JSON value.")
