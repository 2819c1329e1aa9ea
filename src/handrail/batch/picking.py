"""Uncertainty sampling: the records to label next, as a sheet that a person corrects and hands back."""

import heapq
import io
import itertools
import json
import sqlite3
from collections.abc import Container, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from handrail.batch.fields import Fields
from handrail.batch.inputs.formats import read_records
from handrail.batch.inputs.source import Source
from handrail.batch.journal import replacing
from handrail.batch.outputs.delimited import write_cells
from handrail.batch.outputs.table import CHECKED, ID, REVIEW, TEXT, Column, confidence_of
from handrail.batch.record_index import RecordIndex
from handrail.batch.records import Record, digest
from handrail.batch.review import cells_in
from handrail.batch.scoring import Score, field_of
from handrail.batch.store import FileOutput
from handrail.batch.worker import Task

PickBy: TypeAlias = Literal["doubt", "random"]

#: Excel holds 32,767 UTF-16 units in a cell, and spills the rest of a CSV's cell into new rows.
_MAX_TEXT_UNITS = 32_000
_NOT_LABELLED = "?"


@dataclass(frozen=True, slots=True)
class Picked:
    record: Record
    row: Mapping[str, Any]
    #: Whether the record brings labels of its own.
    has_gold: bool


def pick_records(
    source: Source, output: FileOutput, count: int, by: PickBy, labelled: Container[str] = ()
) -> list[Picked]:
    """From a finished run, the most useful first. `labelled` holds the keys of records to leave out."""

    def worth(each: Picked) -> tuple[bool, Any]:
        # A digest is a random order that stays the same from run to run.
        return not each.has_gold, each.record.key if by == "random" else _doubt(each.row)

    with closing(_candidates(source, output)) as candidates:
        return heapq.nlargest(count, (each for each in candidates if each.record.key not in labelled), worth)


def write_sheet(picked: list[Picked], task: Task, output: Path) -> Path:
    """Beside the output. A sheet that is there may hold someone's corrections, so it is never replaced."""
    rows = [_cells(each, task) for each in picked]
    columns = dict.fromkeys(itertools.chain(*rows))
    unasked = dict.fromkeys(columns, _NOT_LABELLED)
    write_cells(",", columns, (unasked | row for row in rows), sheet := io.BytesIO())
    names = (f"{output.stem}.picked{f'-{n}' * (n > 1)}.csv" for n in itertools.count(1))
    for path in map(output.with_name, names):
        if not path.exists():
            with replacing(path) as file:
                file.write(sheet.getvalue())
        if path.is_file() and path.read_bytes() == sheet.getvalue():
            break
    return path


def _candidates(source: Source, output: FileOutput) -> Generator[Picked, None, None]:
    """Gold finds a record by its id, and a text needs labels once, so only the first of each is offered."""
    with closing(sqlite3.connect("")) as db, closing(RecordIndex()) as ids, closing(RecordIndex()) as texts:
        db.execute("CREATE TABLE rows (key TEXT PRIMARY KEY, row BLOB, has_gold INT)")  # It is on disk.
        db.executemany(
            "INSERT OR IGNORE INTO rows VALUES (?, ?, ?)",
            ((entry["record"], line, Score(*entry["score"]).fields > 0) for entry, line in output.rows()),
        )
        for record in read_records(replace(source, note=lambda _: None)):
            found = db.execute("SELECT row, has_gold FROM rows WHERE key = ?", [record.key]).fetchone()
            if ids.earlier_place(record) or not found:
                continue
            row, content = json.loads(found[0]), digest(json.dumps(record.data).encode())
            is_answered = any(not answer["error"] for answer in row.get("answers", ()))
            if is_answered and not texts.earlier_place(replace(record, id=content)):
                yield Picked(record, row, bool(found[1]))


def _doubt(row: Mapping[str, Any]) -> float:
    """How many of the row's cells the model itself expects to be wrong."""
    answers = (answer for answer in row["answers"] if not answer["error"])
    ratings = (confidence_of(answer, keys) for (_, keys, _), answer in cells_in(answers, lambda _: ()))
    return sum(1 - rating for rating in ratings if rating is not None)


def _cells(picked: Picked, task: Task) -> dict[Column, Any]:
    """Each field of the questions has a column, also if no answer fills it, so that a person can."""
    row, fields = picked.row, Fields(task.questions_for(picked.record))
    cells: dict[Column, Any] = {ID: row["id"], CHECKED: None}
    if "review" in row:
        cells[REVIEW] = ", ".join(row["review"]) or None
    cells[TEXT] = _cut(picked.record.data["transcript"])
    firsts = (answer for answer in row["answers"] if not answer.get("sample"))
    for column, answer in cells_in(firsts, lambda answer: fields.outline(str(answer["id"])).leaves):
        cells[column] = _NOT_LABELLED if answer["error"] else _escaped(field_of(answer["value"], column[1]))
    return cells


def _escaped(value: Any) -> Any:
    """In gold, ? is "not labelled" and || is "either of these"."""
    if not isinstance(value, str):
        return value
    return "\\?" if value.strip() == _NOT_LABELLED else value.replace("||", "\\||")


def _cut(text: str) -> str:
    units = text.encode("utf-16-le", "surrogatepass")
    if len(units) <= 2 * _MAX_TEXT_UNITS:
        return text
    return units[: 2 * _MAX_TEXT_UNITS].decode("utf-16-le", "ignore") + " [...]"
