"""Gold from a table that is shaped like batch's output, matched with the records by id."""

import re
from collections.abc import Iterator
from typing import Any

from handrail.batch.fields import Field, Fields, quoted
from handrail.batch.gold import Gold
from handrail.batch.inputs.columns import plain
from handrail.batch.labels import BOOLEANS
from handrail.batch.outputs.table import cell_text
from handrail.batch.scoring import comparable, field_of
from handrail.batch.values import moments_in
from handrail.constraints.outline import Keys
from handrail.evaluation.gold_cells import accepted_in, is_empty
from handrail.evaluation.gold_columns import added_cells, errors_in, is_for_answers
from handrail.evaluation.gold_files import Row
from handrail.evaluation.gold_sheet import Sheet
from handrail.evaluation.notes import Notes
from handrail.evaluation.row_store import RowStore, id_text


class GoldTable:
    """`ids` has a row for each record of the input. It must be complete before `gold_of` is called."""

    def __init__(self, sheet: Sheet, ids: RowStore[None], notes: Notes) -> None:
        self._sheet, self._ids, self._notes = sheet, ids, notes
        self._checked_columns = [name for name in sheet.notations if plain(name) == "checked"]
        self._has_checked_row = self._has_unchecked_row = False

    def may_have(self, id_: object) -> bool:
        return bool(self._sheet.rows.ids_like(id_))

    def gold_of(self, id_: object, repeat: int, fields: Fields) -> Gold:
        """`repeat` counts the earlier records with this id."""
        gold, disputed = Gold(), set[Field]()
        for row in (each for each in self._rows(id_text(id_), repeat) if self._is_checked(each, fields)):
            for field, accepted in self._labels(row, fields):
                if set(map(comparable, gold.setdefault(field, accepted))) != set(map(comparable, accepted)):
                    disputed.add(field)
                    self._notes.add(
                        "Labels that disagree",
                        f"{self._sheet.name}, {row.place}: the id {quoted(row.id)} has another label for "
                        f"{quoted(fields.name(field))} in an earlier row or column. Neither is scored.",
                    )
        return {field: accepted for field, accepted in gold.items() if field not in disputed}

    def finish(self) -> None:
        """Names the columns and ids that matched nothing."""
        self._sheet.name_unmatched_columns()
        name = self._sheet.name
        for id_ in (each for each in self._sheet.rows.ids() if not self._ids.ids_like(each)):
            message = f"The id {quoted(id_)} of {name} matches no record, and is not scored.{_damage(id_)}"
            self._notes.add(f"Ids of {name} that match no record", message)

    def why_empty(self) -> str:
        """For a table that gave no label at all."""
        name = self._sheet.name
        if self._has_checked_row:
            return f"No cell of {name} is a label for a field that is asked."
        if self._has_unchecked_row:
            return f"No row of {name} is checked. Put an x in its column 'checked', or delete that column."
        return f"No id of {name} is that of a record."

    def _rows(self, id_: str, repeat: int) -> Iterator[Row]:
        """Records that share an id take its rows in order. A single record takes all of them."""
        rows, records, alike = self._sheet.rows, self._ids.count(id_), self._ids.ids_like(id_)
        respelled = [each for each in rows.ids_like(id_) if each not in alike]
        if respelled and (len(alike) > 1 or len(respelled) > 1 or rows.count(id_)):
            self._unclear(respelled[0], f"may be {' or '.join(map(quoted, alike[:3]))} of the input")
        elif respelled:
            id_ = respelled[0]
        count = rows.count(id_)
        if count == records:
            yield next(rows.rows(id_, repeat))
        elif count > records and len(alike) > 1:
            self._unclear(id_, f"may be {' or '.join(map(quoted, alike[:3]))} of the input")
        elif records == 1:
            yield from rows.rows(id_)
        elif count:
            self._unclear(id_, f"is that of {records:,} records, and the table has it {count:,} times")

    def _unclear(self, id_: str, why: str) -> None:
        message = f"The id {quoted(id_)} of {self._sheet.name} {why}, so it is not scored."
        self._notes.add("Ids that are ambiguous", message)

    def _is_checked(self, row: Row, fields: Fields) -> bool:
        """Any mark will do, such as x or a person's initials, other than a word for "no"."""
        marks = [
            (cell_text(each) or "").strip().casefold() for each in added_cells("checked", row.cells, fields)
        ]
        is_checked = all(is_for_answers(name, fields) for name in self._checked_columns) or any(
            mark not in ("", "?", "-", "0.0", "☐") and BOOLEANS.get(mark, True) for mark in marks
        )
        self._has_checked_row |= is_checked
        self._has_unchecked_row |= not is_checked
        return is_checked

    def _labels(self, row: Row, fields: Fields) -> Iterator[tuple[Field, list[Any]]]:
        cells = list(self._sheet.cells(row, fields))
        present = {field for _, field in cells}
        filled = {field for column, field in cells if not is_empty(row.cells[column])}
        above_filled = {Field(question, keys[:n]) for question, keys in filled for n in range(len(keys))}
        failed = self._left_failed(row, fields, filled)
        for column, field in (each for each in cells if each[1].question not in failed):
            if field in above_filled and field not in filled:
                continue
            outline, notation = fields.outline(field.question), self._sheet.notations[column]
            accepted, remark = accepted_in(row.cells[column], outline, field.keys, notation)
            if remark:
                self._sheet.remark(row, column, remark)
            inner = [] if field.keys in outline.leaves else _under(field.keys, outline.leaves)
            if accepted and not inner:
                yield field, accepted
            for keys in inner if accepted else ():  # The cell holds a whole object, or null in its place.
                if (member := Field(field.question, keys)) not in present:
                    yield member, [field_of(each, keys[len(field.keys) :]) for each in accepted]
        # An optional key that an answer lacks is an empty cell in a table.
        for question in {field.question for field in present} - failed if row.answers else ():
            outline, given = fields.outline(question), [keys for each, keys in present if each == question]
            for keys in outline.leaves:
                if outline.may_lack(keys) and not any(a[: len(keys)] == keys[: len(a)] for a in given):
                    yield Field(question, keys), [None]

    def _left_failed(self, row: Row, fields: Fields, filled: set[Field]) -> set[str]:
        """The questions whose cells are empty because batch failed on them, and nobody has filled them in."""
        failed = {str(each["id"]) for each in row.answers or () if each["error"]}
        failed = (failed | errors_in(row.cells, fields).keys()) - {field.question for field in filled}
        if failed:
            self._notes.add(
                "Rows with an error",
                f"{self._sheet.name}, {row.place}: {quoted(', '.join(sorted(failed)))} has an error and no "
                "value, and is not scored. If it is 'not stated', delete the error.",
            )
        return failed


def _under(keys: Keys, leaves: list[Keys]) -> list[Keys]:
    return [each for each in leaves if each[: len(keys)] == keys]


def _damage(id_: str) -> str:
    if re.fullmatch(r"\d[.,]?\d*E\+\d+|\d{15}0+", id_) or moments_in(id_):
        return " A spreadsheet may have changed it: import the column as text."
    return ""
