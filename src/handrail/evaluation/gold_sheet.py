"""A table of gold or of answers, kept on disk by id, with what its columns showed while it was read."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from handrail.batch import files
from handrail.batch.fields import Field, Fields, near_match, quoted
from handrail.batch.inputs.source import Source
from handrail.batch.outputs.table import MAX_COLUMNS, cell_text
from handrail.errors import InputError
from handrail.evaluation.gold_cells import Notation, is_empty
from handrail.evaluation.gold_columns import attribute_of, field_in, is_for_answers
from handrail.evaluation.gold_files import Row, read_rows
from handrail.evaluation.notes import Notes
from handrail.evaluation.row_store import RowStore


class Sheet:
    def __init__(self, source: Source, encoding_flag: str, notes: Notes) -> None:
        self.name, self._columns, self._notes = files.label(source.path), source.columns, notes
        self.rows = RowStore[Row]()
        #: By column, in the table's order.
        self.notations: dict[str, Notation] = {}
        #: The columns that have matched no field so far, each with the sentence that suggests one.
        self._unmatched: dict[str, str] = {}
        self._matched = set[str]()
        try:
            self._read(source, encoding_flag)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.rows.close()

    def cells(self, row: Row, fields: Fields) -> Iterator[tuple[str, Field]]:
        """The row's columns that are fields of these questions. A more exact one follows a whole object."""
        found = [(column, field_in(column, fields)) for column in row.cells]
        for column, field in sorted(found, key=lambda each: len(each[1].keys) if each[1] else 0):
            if field:
                self._matched.add(column)
                yield column, field
            elif not is_for_answers(column, fields) or self._columns.is_text(column):
                continue
            elif column not in self._matched:
                if column not in self._unmatched:
                    self._unmatched[column] = near_match(column, fields.names.values())
            elif not is_empty(row.cells[column]) and row.cells[column] != "?":
                self.remark(row, column, "is for a field that this record is not asked. It is not scored.")

    def remark(self, row: Row, column: str, text: str) -> None:
        cell = "an empty cell" if is_empty(cell := row.cells[column]) else quoted(cell_text(cell))
        message = f"{self.name}, {row.place}, column {quoted(column)}: {cell} {text}"
        self._notes.add(f"Doubtful cells in {self.name}", message)

    def name_unmatched_columns(self) -> None:
        for column, hint in self._unmatched.items():
            if column not in self._matched:
                message = f"The column {quoted(column)} of {self.name} matches no field, and is not scored."
                self._notes.add(f"Columns of {self.name} that match no field", message + hint)

    def _read(self, source: Source, encoding_flag: str) -> None:
        warn, usual_mark = partial(self._notes.add, f"Faulty rows in {self.name}"), "."
        with closing(read_rows(source, encoding_flag, warn)) as rows:
            for row in rows:
                if not row.id:
                    if not all(map(is_empty, row.cells.values())):
                        warn(f"{row.place.capitalize()} of {self.name} is left out: it has no id.")
                    continue
                self.rows.add(row.id, row)
                usual_mark = "" if row.has_semicolons else "."
                for column, cell in row.cells.items():
                    (self.notations.get(column) or self.notations.setdefault(column, Notation())).observe(
                        cell
                    )
                if len(self.notations) > MAX_COLUMNS:
                    raise InputError(f"{self.name} has over {MAX_COLUMNS:,} columns, which is the limit.")
        if not len(self.rows):
            raise InputError(f"{self.name} has no row with an id.")
        # Confidences are sure to be numbers, so they show the decimal mark of the whole table.
        shown = {
            mark for name, each in self.notations.items() if attribute_of(name) for mark in each.decimal_marks
        }
        for notation in self.notations.values():
            notation.usual_mark = min(shown) if len(shown) == 1 else usual_mark or None
