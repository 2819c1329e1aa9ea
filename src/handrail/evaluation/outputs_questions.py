"""Questions that stand in for the real ones, when only an output of `batch` is at hand."""

import re
from collections.abc import Iterator
from typing import Any

from handrail.batch.labels import BOOLEANS, containers_in
from handrail.batch.outputs.table import leaves
from handrail.constraints.outline import Keys
from handrail.errors import InputError
from handrail.evaluation.gold_cells import is_empty
from handrail.evaluation.gold_columns import attribute_of, is_bookkeeping
from handrail.evaluation.gold_files import Row
from handrail.evaluation.gold_sheet import Sheet

_ANY_CELL = ["string", "number", "boolean", "array"]


def questions_of(sheet: Sheet) -> list[dict[str, Any]]:
    """A schema for each question, with the answers' fields. It tells booleans and lists apart."""
    asked = [found[0] for found in map(attribute_of, sheet.notations) if found and found[1] == "outputtokens"]
    places = {column: _place(column, asked) for column in sheet.notations}
    kinds: dict[Keys, set[str]] = {}
    for row in sheet.rows:
        for place, cell in _cells(row, places):
            kinds.setdefault(place, set()).update([] if is_empty(cell) else [_kind(cell)])
    root: dict[str, Any] = {}
    for place, seen in kinds.items():
        schema = root
        for key in place:
            schema = schema.setdefault("properties", {}).setdefault(key, {})
        schema["type"] = [*seen] if seen in (set(), {"boolean"}, {"array"}) else _ANY_CELL
    if not root:
        raise InputError(f"{sheet.name} has no column of answers.")
    return [{"id": id_, "prompt": "?", "schema": _closed(each)} for id_, each in root["properties"].items()]


def _place(column: str, asked: list[str]) -> Keys:
    """The question and then the keys. Empty for a column that has no answers to score."""
    question = max((each for each in asked if f"{column}.".startswith(f"{each}.")), key=len, default=None)
    if attribute_of(column) or (is_bookkeeping(column) and (question != column or column == "error")):
        return ()
    question = question or column.partition(".")[0]
    is_later_sample = re.search(r"#\d+\Z", question)
    return () if is_later_sample else (question, *column[len(question) :].split(".")[1:])


def _cells(row: Row, places: dict[str, Keys]) -> Iterator[tuple[Keys, Any]]:
    if row.answers is None:
        yield from ((places[column], cell) for column, cell in row.cells.items() if places[column])
    for answer in row.answers or ():
        yield from leaves(answer["value"], (str(answer["id"]),))


def _kind(cell: Any) -> str:
    if isinstance(cell, str):
        # Not "yes" or 1, which may be text or a number.
        if cell.casefold() in BOOLEANS and len(cell) > 3:
            return "boolean"
        cell = next(iter(containers_in(cell)), cell)
    return {bool: "boolean", list: "array"}.get(type(cell), "other")


def _closed(schema: dict[str, Any]) -> Any:
    """Every field may be null. One that always was may be anything."""
    members = {key: _closed(each) for key, each in schema.get("properties", {}).items()}
    if not (types := [*schema.get("type", ()), *["object"] * bool(members)]):
        return True
    return {"type": [*types, "null"], **({"properties": members} if members else {})}
