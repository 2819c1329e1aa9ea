"""Constraints whose answer is plain text."""

from collections.abc import Iterable
from dataclasses import dataclass

from handrail.errors import ConstraintError


@dataclass(frozen=True, slots=True)
class Regex:
    """The whole answer matches this pattern."""

    pattern: str


@dataclass(frozen=True, slots=True, init=False)
class Choice:
    """The answer is one of these strings, bare: with no quotes."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str]) -> None:
        listed = (
            () if isinstance(options, str | dict) or not isinstance(options, Iterable) else tuple(options)
        )
        if not listed or not all(isinstance(option, str) for option in listed):
            raise ConstraintError(
                "A choice needs a list of one or more strings. In YAML, quote yes, no and 1."
            )
        object.__setattr__(self, "options", listed)


@dataclass(frozen=True, slots=True)
class Grammar:
    """The answer follows this grammar, written in GBNF or in Lark."""

    source: str
