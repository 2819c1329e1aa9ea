"""Filters, as Handrail's constraint and prefixes."""

from collections.abc import Sequence
from typing import Any

from handrail.compat.exllamav2._model import ExLlamaV2
from handrail.compat.exllamav2._tokenizer import ExLlamaV2Tokenizer
from handrail.constraints.compiler import Constraint, compile
from handrail.constraints.schemas.open_objects import closed
from handrail.errors import ConstraintError


class ExLlamaV2PrefixFilter:
    def __init__(
        self, model: ExLlamaV2, tokenizer: ExLlamaV2Tokenizer, prefix_strings: str | Sequence[str]
    ) -> None:
        self.prefix_strings = [prefix_strings] if isinstance(prefix_strings, str) else list(prefix_strings)


class ExLlamaV2TokenEnforcerFilter:
    """Takes (parser, tokenizer) as lm-format-enforcer's does, or (model, tokenizer, parser).

    The parser is a `JsonSchemaParser`, or any constraint that Handrail takes.
    """

    def __init__(self, *arguments: Any, **named: Any) -> None:
        given = [*arguments, *named.values()]
        parsers = [each for each in given if not isinstance(each, ExLlamaV2 | ExLlamaV2Tokenizer)]
        if len(parsers) != 1:
            raise ConstraintError("ExLlamaV2TokenEnforcerFilter takes one schema or JsonSchemaParser.")
        self._constraint = compile(_constraint(parsers[0]))


def combined(filters: Sequence[object]) -> tuple[Constraint[Any] | None, list[str] | None]:
    enforcers = [each for each in filters if isinstance(each, ExLlamaV2TokenEnforcerFilter)]
    prefixes = [each for each in filters if isinstance(each, ExLlamaV2PrefixFilter)]
    if len(enforcers) > 1 or len(prefixes) > 1 or len(enforcers) + len(prefixes) < len(filters):
        raise ConstraintError(
            "A prompt's filters may be one ExLlamaV2TokenEnforcerFilter and one ExLlamaV2PrefixFilter, "
            "both from handrail.compat.exllamav2."
        )
    strings = prefixes[0].prefix_strings if prefixes else [""]
    return enforcers[0]._constraint if enforcers else None, None if "" in strings else strings


def _constraint(parser: Any) -> Any:
    kinds = {kind.__name__ for kind in type(parser).__mro__ if kind.__module__.startswith("lmformatenforcer")}
    if "JsonSchemaParser" in kinds:
        return closed(_schema(parser.context.model_class))  # It writes no key that is not named.
    if kinds:  # Its other parsers keep only an automaton.
        raise ConstraintError(
            f"lm-format-enforcer's {type(parser).__name__} is not supported. "
            "Give a JsonSchemaParser, a schema, handrail.Regex or handrail.Choice."
        )
    return parser


def _schema(parsed: Any) -> Any:
    """The schema again, from the Pydantic models that lm-format-enforcer read it into."""
    if isinstance(parsed, list):
        return list(map(_schema, parsed))
    if isinstance(parsed, dict):
        return {key: _schema(value) for key, value in parsed.items()}
    if not hasattr(parsed, "model_fields_set"):
        return parsed.value if type(parsed).__name__ == "UnionIntFloat" else parsed
    schema = {}
    for name, field in type(parsed).model_fields.items():
        value = getattr(parsed, name)
        if name in parsed.model_fields_set - {"extras"} and (value is not None or name == "default"):
            schema[field.alias or name] = _schema(value)
    # `extras` has the keywords without a field, as they were given.
    return schema | getattr(parsed, "extras", {})
