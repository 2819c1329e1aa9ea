"""Comparing values by what they mean: numbers, dates and times in any spelling, and text in any case."""

import json
import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from dateutil import parser

#: The `'` that batch puts before text that a spreadsheet could take for a formula.
_FORMULA_GUARD = re.compile(r"\A'(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
#: Longer text is never read as a number or a date.
_MAX_CHARACTERS = 400

_CURRENCY = "[$£¥\u20a0-\u20bf]|usd|eur|gbp|chf"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<late_sign>-?)(?P<digits>[0-9.,][0-9.,' ]*?)"
    rf"(?P<exponent>e[-+]?[0-9]{{1,3}})? ?(?P<after>{_CURRENCY})?"
)
#: Digits in groups of three, or of two and then three as in India.
_GROUPED = r"[1-9]\d{0,2}(?P<mark>[.,' ])(?:\d{3}(?P=mark))*\d{3}|[1-9]\d?(?:,\d\d)+,\d{3}"

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    r"(?P<year_first>\d{4}[-/.]\d\d?[-/.]\d\d?)|(?P<numeric>\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)"
    rf"|{_DAY}[ -](?:of )?{_MONTH}(?:,?[ -](?:\d{{4}}|\d\d))?|{_MONTH} {_DAY}(?:,? \d{{4}})?"
    rf"|{_MONTH},? \d{{4}}"
)
# An offset needs seconds before it, or the span 10:00-11:00 would be a time.
_TIME = (
    r"\d\d?(?::\d\d){0,2} ?[ap]\.?m\.?|\d\d?:\d\d(?: ?utc|z)?"
    r"|\d\d?:\d\d:\d\d(?:\.\d+)?(?: ?utc|z|[-+]\d\d:?\d\d)?"
)
# dateutil finds a date in nearly anything, such as "may" or "12", so it only gets text of these shapes.
_MOMENT = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{_DATE})(?:(?:t|,? |,? at )(?:{_TIME}))?|{_TIME}",
    re.ASCII,
)
#: A part that the text lacks is taken from the default, so it differs between these two.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


class Amount(NamedTuple):
    number: Decimal
    #: Empty if there is no sign of one.
    currency: str


class Moment(NamedTuple):
    """A date, a time or both. A part that was not given is None, and a date alone is at midnight."""

    year: int | None
    month: int | None
    day: int | None
    clock: time

    def iso_texts(self) -> list[str]:
        """Its spellings in JSON Schema's formats. A time with no zone is given none."""
        if self.year and self.month and self.day:
            day = date(self.year, self.month, self.day)
            return [day.isoformat()] * (self.clock == time()) + [
                datetime.combine(day, self.clock).isoformat()
            ]
        return (
            []
            if self.month
            else [self.clock.isoformat("minutes")] * (not self.clock.second) + [str(self.clock)]
        )


def unguarded(text: str) -> str:
    return _FORMULA_GUARD.sub("", text)


def comparable(value: Any) -> Hashable:
    """Equal for values that count as the same. Null, empty text and an object of nulls all give None."""
    if isinstance(value, list):
        return frozenset(map(comparable, value))
    if isinstance(value, dict):
        members = ((key, comparable(member)) for key, member in value.items())
        stated = frozenset(pair for pair in members if pair[1] is not None)
        return ("object", stated) if stated else None
    if isinstance(value, bool):  # As text, because Python's True equals 1.
        return json.dumps(value)
    if isinstance(value, int | float):
        return Amount(Decimal(value if isinstance(value, int) else repr(value)), "")
    if not isinstance(value, str):
        return value  # type: ignore[no-any-return]
    text = unicodedata.normalize("NFC", " ".join(unguarded(value).casefold().split()))
    # 007, 12e3, +441234 and 555 123 are more likely identifiers than numbers.
    if not re.match(r"0\d|\+|.*\d(e[-+]?| )\d", text[:_MAX_CHARACTERS]) and (amount := amount_in(text)):
        return amount
    return tuple(moments_in(text)) or text or None


def is_same(label: Any, value: Any) -> bool:
    """As by `comparable`, but $86 is also 86. It is still not €86."""
    first, second = comparable(label), comparable(value)
    if isinstance(first, Amount) and isinstance(second, Amount) and not (first.currency and second.currency):
        return first.number == second.number
    return first == second


def amount_in(text: str, decimal_mark: str = ".") -> Amount | None:
    """The number that the whole text spells. Any other mark must set off groups of digits."""
    text = _tidied(text).replace("\u2212", "-").replace("\u2019", "'")
    if not (found := _AMOUNT.fullmatch(f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text)):
        return None
    whole, _, fraction = found["digits"].partition(decimal_mark)
    if re.fullmatch(_GROUPED, whole):
        whole = re.sub(r"\D", "", whole)
    if not (whole + fraction).isdigit() or (found["sign"] and found["late_sign"]):
        return None
    number = f"{found['sign'] or found['late_sign']}{whole}.{fraction}{found['exponent'] or ''}"
    return Amount(Decimal(number), found["before"] or found["after"] or "")


def moments_in(text: str) -> list[Moment]:
    """What the whole text may mean as a date or time. 03/04/2024 has two meanings."""
    if not (found := _MOMENT.fullmatch(_tidied(text))):
        return []
    moments = []
    # Wherever dates are written with dots, the day comes first.
    for day_first in (
        [False] if not found["numeric"] else [True] if "." in found["numeric"] else [False, True]
    ):
        with suppress(ValueError, OverflowError):
            one, other = (
                parser.parse(found[0].upper(), default=each, dayfirst=day_first) for each in _DEFAULTS
            )
            if one.utcoffset() is not None:
                one, other = one.astimezone(UTC), other.astimezone(UTC)
            pairs = zip(one.timetuple()[:3], other.timetuple()[:3], strict=True)
            year, month, day = (part if part == again else None for part, again in pairs)
            moments.append(Moment(year, month, day, one.timetz()))
    return list(dict.fromkeys(moments))


def is_day_first(text: str) -> bool | None:
    """True for 13/04/2024, False for 04/13/2024, and None for text that does not show the order."""
    if not (found := _MOMENT.fullmatch(_tidied(text))) or not found["numeric"]:
        return None
    first, second = (int(part) > 12 for part in re.split("[-/.]", found["numeric"])[:2])
    return None if first == second else first


def _tidied(text: str) -> str:
    """In lower case, with plain single spaces. Empty if the text is too long to be a number or a date."""
    return " ".join(text.casefold().split()) if len(text) <= _MAX_CHARACTERS else ""
