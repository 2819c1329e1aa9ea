"""What a table's cell says: a value as a spreadsheet saved it, "not labelled", or several that are right."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from handrail.batch.labels import UnclearError, UnfitError, containers_in, fitted, from_text
from handrail.batch.values import amount_in, is_day_first, moments_in, unguarded
from handrail.constraints.outline import Keys, Outline

_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|N/A|(?:VALUE|REF|NUM|NULL|DIV/0|ERROR)!|##+)|Err:5\d\d")
#: How a spreadsheet rounds a number of twelve digits or more, such as a card's.
_ROUNDED = re.compile(r"\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|[2-9]\d)")


@dataclass
class Notation:
    """How one column writes numbers and dates. Clear cells, such as 2,5 and 13/4/2024, settle the rest."""

    decimal_marks: set[str] = field(default_factory=set)
    day_first: set[bool] = field(default_factory=set)
    #: For a column that shows none. None if it could be either.
    usual_mark: str | None = "."

    def observe(self, cell: Any) -> None:
        for text in _alternatives(cell) if isinstance(cell, str) and re.search(r"\d[-.,/]\d", cell) else ():
            if len(marks := [mark for mark in ".," if amount_in(text, mark)]) == 1:
                self.decimal_marks.update(marks)
            elif (day_first := is_day_first(text)) is not None:
                self.day_first.add(day_first)

    @property
    def decimal_mark(self) -> str | None:
        marks = self.decimal_marks
        return min(marks) if len(marks) == 1 else None if marks else self.usual_mark

    def settled(self, text: str) -> str:
        """A date or a number with a decimal comma in JSON's form, if the column shows what it means."""
        if len(moments := moments_in(text)) == 2 and len(self.day_first) == 1:
            return moments[True in self.day_first].iso_texts()[0]
        if self.decimal_mark == "," and re.fullmatch(r"-?\d+,\d+", text):
            return text.replace(",", ".")
        return text


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def accepted_in(cell: Any, outline: Outline, keys: Keys, notation: Notation) -> tuple[list[Any], str | None]:
    """The values that count as right, and what the user should be told, which goes on from the cell's text.

    There are no values if the cell is not labelled, or if its meaning is in doubt.
    """
    accepted, remark = list[Any](), None
    for each in _labels(cell, outline, keys):
        try:
            accepted += _values(each, outline, keys, notation)
        except UnclearError as error:
            return [], f"{error} It is not scored."
        except UnfitError as error:
            accepted.append(each)
            remark = f"{error} No answer can equal it."
        if isinstance(each, str) and len(moments_in(notation.settled(each))) > 1:
            remark = "may have the day or the month first, so it equals only that spelling. Write YYYY-MM-DD."
    return accepted, remark


def value_in(cell: Any, outline: Outline, keys: Keys, notation: Notation) -> Any:
    """The cell as an answer, in which ? and || are only text. Raises `UnclearError` if it was damaged."""
    if not isinstance(cell, str):
        return cell
    if not (text := _unwrapped(cell)):
        return None
    _refuse_damaged(text)
    try:
        return from_text(text, outline, keys, notation.decimal_mark)
    except UnfitError:
        with suppress(UnfitError):
            return from_text(notation.settled(text), outline, keys, notation.decimal_mark)
    return next(iter(containers_in(text)), text)


def _labels(cell: Any, outline: Outline, keys: Keys) -> list[Any]:
    if isinstance(cell, list) and not outline.admits_kind(keys, list):
        return cell
    if not isinstance(cell, str):
        return ["" if cell is None else cell]
    if (text := _unwrapped(cell)) in outline.options(keys) or containers_in(text):
        return [text]
    return [] if text in ("?", "\uff1f") else _alternatives(text)


def _alternatives(text: str) -> list[str]:
    return [_unwrapped(each).replace("\\||", "||") for each in re.split(r"(?<!\\)\|\|", text)]


def _values(label: Any, outline: Outline, keys: Keys, notation: Notation) -> list[Any]:
    if not isinstance(label, str):
        return [fitted(label, outline, keys)]
    _refuse_damaged(label)
    if label.casefold() == "null" and outline.admits(keys, None) and label not in outline.options(keys):
        # A person means "not stated". A model may have written the word, and a person let it stand.
        return [None, *[label] * outline.admits(keys, label)]
    text = re.sub(r"(?i)\A\\(?=\\*(?:\?|null)\Z)", "", label)
    if (settled := notation.settled(text)) == text:
        return [from_text(text, outline, keys, notation.decimal_mark)]
    if outline.admits(keys, text):  # Free text may have been copied as it is, or respelled by a spreadsheet.
        return [text, settled]
    return [from_text(settled, outline, keys)]


def _unwrapped(cell: str) -> str:
    """Without batch's guard against formulas, and the ways in which people keep a code's leading zeros."""
    return re.sub(r"""\A(?:'(?=0\d*\Z)|="(\d+)"\Z)""", r"\1", unguarded(cell.lstrip())).strip()


def _refuse_damaged(text: str) -> None:
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise UnclearError("is a spreadsheet's error.")
    if _ROUNDED.fullmatch(text):
        raise UnclearError("is a number that a spreadsheet has rounded. Import the column as text.")
