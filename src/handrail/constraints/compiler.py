"""`compile`: any kind of constraint, as a grammar and a way to read the answer."""

import json
import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

import pydantic
from llguidance import LLMatcher
from llguidance.gbnf_to_lark import any_to_lark
from pydantic.json_schema import GenerateJsonSchema

from handrail.constraints import schema as schemas
from handrail.constraints.forms import Choice, Grammar, Regex
from handrail.constraints.matcher import Lexicon, Matcher, byte_lexicon
from handrail.errors import ConstraintError, GenerationError, first_line
from handrail.types import T_co

T = TypeVar("T")


class Constraint(Generic[T_co]):
    """A compiled constraint. It belongs to no model, and can stand wherever a constraint is asked for."""

    def __init__(self, grammar: str, read: Callable[[str], T_co]) -> None:
        self._grammar, self._read = grammar, read

    def accepts(self, text: str) -> bool:
        """Whether decoding under this constraint could give exactly this text."""
        matcher = self._matcher(byte_lexicon())
        data = list(text.encode(errors="surrogatepass"))
        return matcher.try_advance(data) == len(data) and matcher.complete

    def _matcher(self, lexicon: Lexicon) -> Matcher:
        return Matcher.start(self._grammar, lexicon)


@overload
def compile(constraint: Constraint[T]) -> Constraint[T]: ...
@overload
def compile(constraint: type[T]) -> Constraint[T]: ...
@overload
def compile(constraint: Regex | Choice | Grammar) -> Constraint[str]: ...
@overload
def compile(constraint: Any) -> Constraint[Any]: ...
def compile(constraint: Any) -> Constraint[Any]:
    """Check and compile a constraint, with no model. Raises `ConstraintError`."""
    if isinstance(constraint, Constraint):
        return constraint
    if isinstance(constraint, Regex | Choice | Grammar):
        return _from_text_form(constraint)
    if isinstance(constraint, dict | bool):
        return _from_schema(constraint)
    return _from_type(constraint)


def _from_text_form(form: Regex | Choice | Grammar) -> Constraint[str]:
    try:
        if isinstance(form, Regex):
            grammar = LLMatcher.grammar_from_regex(form.pattern)
        elif isinstance(form, Choice):
            options = " | ".join(json.dumps(option, ensure_ascii=False) for option in form.options)
            grammar = LLMatcher.grammar_from_lark(f"start: OPTION\nOPTION: {options}")
        else:
            grammar = LLMatcher.grammar_from_lark(any_to_lark(form.source))
        Matcher.start(grammar, byte_lexicon())
    except Exception as error:  # The GBNF reader raises plain Exception.
        raise ConstraintError(
            f"The {type(form).__name__.lower()} is not valid: {first_line(error)}"
        ) from None
    return Constraint(grammar, str)


def _from_schema(given: Any) -> Constraint[Any]:
    schema = json.loads(schemas.serialise(given))
    validator = schemas.validator_for(schema)

    def read(text: str) -> Any:
        try:
            value = json.loads(text, parse_float=_finite)
        except (ValueError, RecursionError):
            raise GenerationError("The answer holds a number or a nesting too large to read.") from None
        for error in validator.iter_errors(value):
            where = schemas.pointer_of(error.schema_path)
            raise GenerationError(f"The answer breaks the schema's rule at {where}.")
        return value

    return Constraint(schemas.grammar_for(schema), read)


class _OnlyKnownKeys(GenerateJsonSchema):
    """By default a class takes any other key and drops it. A model would spend its budget on those."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().typed_dict_schema(schema))


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


def _from_type(kind: Any) -> Constraint[Any]:
    if kind is None or isinstance(kind, str | bytes | int | float | list | tuple | set):
        raise ConstraintError(
            f"A constraint is a JSON Schema (a dict), a type, Regex, Choice or Grammar, "
            f"not a {type(kind).__name__} value."
        )
    try:
        adapter = kind if isinstance(kind, pydantic.TypeAdapter) else pydantic.TypeAdapter(kind)
        schema = adapter.json_schema(schema_generator=_OnlyKnownKeys)
    except Exception as error:  # Users' types run their own code here.
        raise ConstraintError(f"Pydantic has no JSON Schema for this type: {first_line(error)}") from None
    as_json = _from_schema(schema)

    def read(text: str) -> Any:
        as_json._read(text)
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = schemas.pointer_of(first["loc"]) or "its root"
            raise GenerationError(f"The type rejects the answer at {where} ({first['type']}).") from error

    return Constraint(as_json._grammar, read)


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value
