"""JSON Lines: transcripts ("calls"), or requests in OpenAI's batch format."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from handrail.batch import files
from handrail.batch.inputs.columns import Columns
from handrail.batch.inputs.source import Source
from handrail.batch.records import Record, unreadable
from handrail.errors import InputError
from handrail.wire.questions import checked_id

MAX_DEPTH = 256
#: The first line that is clearly a call or a request decides the format. It must be among so many.
_UNDECIDED_LINES = 100

#: A line's number, and its object or the record that says why it has none.
_Line: TypeAlias = tuple[int, dict[str, Any] | Record]


def read(source: Source, lines: Iterable[str]) -> Iterator[Record]:
    columns, own_questions = source.columns, source.own_questions
    parsed, head, requests = objects(lines), list[_Line](), False
    for number, data in itertools.islice(parsed, _UNDECIDED_LINES):
        head.append((number, data))
        if isinstance(data, Record):
            continue
        if "transcript" not in data and "url" in data and not data.keys().isdisjoint(["custom_id", "method"]):
            requests = own_questions  # A broken request, unless a later line shows otherwise.
        if "transcript" not in data and "custom_id" in data and isinstance(data.get("body"), dict):
            requests = True
            break
        call = _call(number, data, columns, own_questions).data
        if isinstance(call.get("transcript"), str) and ("questions" in call or not requests):
            requests = False
            if not (own_questions or any(map(columns.is_id, data))):
                source.note(f"No key of line {number} is known to hold an id. Name one with --id-column.")
            break
    for number, data in itertools.chain(head, parsed):
        if isinstance(data, Record):
            yield replace(data, is_request=requests)
        else:
            yield _request(number, data) if requests else _call(number, data, columns, own_questions)


def objects(lines: Iterable[str]) -> Iterator[_Line]:
    """Blank lines are left out."""
    is_first = True
    for number, line in enumerate(lines, 1):
        if not (line := line.removeprefix("\ufeff")).strip():
            continue
        if is_first and line.strip() in ("[", "{", "[{"):
            raise InputError(
                "The input is JSON spread over many lines. Save it as JSON Lines: one record a line."
            )
        is_first = False
        try:
            yield number, _object(line)
        except InputError as error:
            yield number, unreadable(f"line {number}", line.strip(), str(error))


def _object(line: str) -> dict[str, Any]:
    data = files.parse_json(files.checked(line, "The record"), "The record")
    if isinstance(data, list):
        raise InputError("The record must be an object, not a list. JSON Lines has one object a line.")
    if not isinstance(data, dict):
        raise InputError("The record must be an object, such as one with 'id' and 'transcript'.")
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [inner for each in members for inner in each if isinstance(inner, dict | list)]):
            return data
    raise InputError(f"The record is nested more than {MAX_DEPTH} levels deep.")


def _call(number: int, data: dict[str, Any], columns: Columns, own_questions: bool) -> Record:
    names, id_, fault = list(data), None, None
    kept: dict[str, Any] = {}
    ids, asked = names, _named("questions", data)
    if own_questions:  # This form has fixed keys, and promises to ignore others, such as `_id`.
        kept = dict(asked)
        ids = names if columns.id else [name for name in names if name.strip().casefold() == "id"]
    if "system" in data:
        kept["system"] = data["system"]
    try:
        name = columns.id_among(ids)
        id_ = number if name is None or data[name] is None else checked_id(data[name])
        kept["transcript"] = data[columns.text_among(names)]
    except InputError as error:
        fault = str(error)
    gold, replaced = _named("gold", data).get("gold"), None if own_questions else asked.get("questions")
    return Record(f"line {number}", id_, kept, fault, gold=gold, replaced_questions=replaced)


def _named(key: str, data: dict[str, Any]) -> dict[str, Any]:
    """Only this key, which the record may spell in any letter case. Empty if it has none."""
    found = [value for name, value in data.items() if name.strip().casefold() == key]
    return {key: data.get(key, found[0])} if found else {}


def _request(number: int, data: dict[str, Any]) -> Record:
    kept = {"method": data.get("method", "POST"), "url": data.get("url"), "body": data.get("body")}
    id_, fault = None, None
    try:
        id_ = checked_id(data.get("custom_id"))
    except InputError:
        fault = "The request needs a 'custom_id' that is a string."
    if not isinstance(kept["body"], dict):
        fault = fault or "The request needs a 'body' that is an object."
    return Record(f"line {number}", id_, kept, fault, is_request=True)
