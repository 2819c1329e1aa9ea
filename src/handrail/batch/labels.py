"""Reading a label by the type of its field, so that "$86" is 86 for an integer and WINDOW is an option."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from handrail.batch import files
from handrail.batch.fields import near_match
from handrail.batch.outputs.table import cell_text
from handrail.batch.values import amount_in, comparable, is_same, moments_in
from handrail.constraints.outline import Keys, Outline
from handrail.errors import InputError

#: With the words that spreadsheets in other languages save.
_TRUE = "true yes y 1 wahr vrai verdadero verdadeiro vero waar sant prawda истина"
_FALSE = "false no n 0 falsch faux falso onwaar falskt fałsz ложь"
BOOLEANS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
#: The most zeros that a spreadsheet is taken to have stripped from a code.
_MAX_ZEROS = 12


class UnfitError(ValueError):
    """No answer could equal the label. The message goes on from the label: "is not a number."."""


class UnclearError(UnfitError):
    """What the label means is in doubt, so it says nothing about an answer."""


def fitted(label: Any, outline: Outline, keys: Keys, decimal_mark: str | None = ".") -> Any:
    """The label as an answer would give it. `decimal_mark` is None where it could be a point or a comma."""
    if outline.admits(keys, label):
        return label
    if isinstance(label, list) and outline.admits_kind(keys, list):
        # Lists compare as sets, so only each item has to fit.
        return [fitted(item, outline, (*keys, str(n)), decimal_mark) for n, item in enumerate(label)]
    if isinstance(label, dict) and outline.admits_kind(keys, dict):
        return {key: fitted(member, outline, (*keys, key), decimal_mark) for key, member in label.items()}
    return from_text(cell_text(label) or "", outline, keys, decimal_mark if isinstance(label, str) else ".")


def from_text(text: str, outline: Outline, keys: Keys, decimal_mark: str | None = ".") -> Any:
    """Raises `UnfitError` if nothing that the field allows is spelled so. Empty text is "not stated"."""
    for value in _readings(text.strip(), outline, keys, decimal_mark):
        if isinstance(value, list | dict) and value:
            return fitted(value, outline, keys, decimal_mark)
        if outline.admits(keys, value):
            return value
    if outline.is_constant(keys):  # There are no options to misspell, so the answer is simply wrong.
        return text.strip() or None
    raise _why_unfit(text.strip(), outline, keys)


def containers_in(text: str) -> list[Any]:
    """The list or object that the text spells in JSON, if any."""
    with suppress(InputError):
        if text.startswith(("[", "{")) and text.count("[") + text.count("{") < 10_000:
            return [files.parse_json(re.sub("[\u201c\u201d]", '"', text) if '"' not in text else text, "")]
    return []


def _readings(text: str, outline: Outline, keys: Keys, decimal_mark: str | None) -> Iterator[Any]:
    """What the text may mean, with the likeliest first."""
    if not text:
        yield from (None, "", [])
        return
    options = outline.options(keys)
    yield from (each for each in options if each == text)
    yield from (each for each in containers_in(text) if outline.admits_kind(keys, type(each)))
    if re.fullmatch(r"0\d+|\d+[eE]\d+", text):  # Rather a code than a number, if the field allows both.
        yield text
    yield from _number(text, outline, keys, decimal_mark)
    yield from (each for each in options if is_same(text, each))
    if text.casefold() in ("true", "false"):
        yield BOOLEANS[text.casefold()]
    yield text
    if text.casefold() == "null":
        yield None
    if text.casefold() in BOOLEANS:
        yield BOOLEANS[text.casefold()]
        yield from (each for each in options if is_same(BOOLEANS[text.casefold()], each))
    yield from (text.lower(), text.upper(), text.title())
    if len(moments := moments_in(text)) == 1:
        yield from moments[0].iso_texts()
    if amount := amount_in(text, decimal_mark or "."):
        digits = str(_json_number(amount.number))
        yield from (f"{amount.currency}{each}" for each in (digits, f"{amount.number:.2f}"))
        yield from ("0" * count + digits for count in range(_MAX_ZEROS + 1))


def _number(text: str, outline: Outline, keys: Keys, decimal_mark: str | None) -> list[Any]:
    amounts = {mark: amount for mark in ".," if (amount := amount_in(text, mark))}
    meant = [amounts[decimal_mark]] if decimal_mark in amounts else list(amounts.values())
    fitting = [
        each for each in {_json_number(amount.number) for amount in meant} if outline.admits(keys, each)
    ]
    if len(fitting) > 1:
        both = " or ".join(sorted(map(str, fitting)))
        raise UnclearError(f"may be {both}. Write it without marks for thousands.")
    return fitting


def _json_number(number: Any) -> int | float | None:
    if not math.isfinite(number):
        return None
    return int(number) if number == int(number) else float(number)


def _why_unfit(text: str, outline: Outline, keys: Keys) -> UnfitError:
    if comparable(text) is None:
        return UnclearError("means 'not stated', which the question does not allow.")
    if len(moments_in(text)) > 1:
        return UnclearError("may have the day or the month first. Write it as YYYY-MM-DD.")
    if re.fullmatch(r"\d{5}", text) and outline.admits(keys, "2024-01-31"):
        return UnclearError("may be a spreadsheet's number for a date. Write it as YYYY-MM-DD.")
    if options := outline.options(keys):
        names = [str(cell_text(each)) for each in options]
        return UnclearError(f"is none of the question's options.{near_match(text, names)}")
    if outline.admits_kind(keys, list):
        return UnclearError('is not a list in JSON, such as ["a", "b"].')
    if outline.admits_kind(keys, str) or amount_in(text):
        return UnfitError("is not a value that the question allows.")
    return UnclearError("is not of the type that the question asks for.")
