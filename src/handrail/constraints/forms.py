"""Constraints whose answer is plain text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from handrail.errors import ConstraintError

_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


@dataclass(frozen=True, slots=True, init=False)
class Regex:
    """The whole answer matches this pattern, as by Python's `re.fullmatch`."""

    pattern: str

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        if isinstance(pattern, re.Pattern):
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        if not isinstance(pattern, str):
            raise ConstraintError("A regex must be a string.")
        object.__setattr__(self, "pattern", pattern)


@dataclass(frozen=True, slots=True, init=False)
class Choice:
    """The answer is one of these strings, bare: with no quotes."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str]) -> None:
        is_list = isinstance(options, Iterable) and not isinstance(options, str | dict)
        listed = tuple(options) if is_list else ()
        if not listed or not all(isinstance(option, str) for option in listed):
            raise ConstraintError("A choice needs a list of one or more strings. In YAML, quote numbers.")
        object.__setattr__(self, "options", listed)


@dataclass(frozen=True, slots=True)
class Grammar:
    """The answer follows this grammar, written in GBNF or in Lark."""

    source: str

    def __post_init__(self) -> None:
        if not isinstance(self.source, str):
            raise ConstraintError("A grammar must be a string.")
