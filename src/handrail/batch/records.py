"""JSON Lines of calls in, a row of answers for each out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TextIO

from handrail.api.model import Model
from handrail.api.results import refusal
from handrail.batch import files
from handrail.errors import InputError
from handrail.text.prompts import require_text
from handrail.wire.questions import Question, answer_rows, checked_id, parse_questions
from handrail.wire.rows import answer_row


@dataclass(frozen=True, slots=True)
class Record:
    line: int
    id: str | int | None
    transcript: str
    questions: list[Question]
    #: Why none of its questions can be asked.
    fault: InputError | None


def read_records(stream: TextIO, options: Mapping[str, Any], system: str | None) -> Iterator[Record]:
    """One at a time. A bad line gives a record with a `fault`, and the lines after it are still read."""
    for number, line in enumerate(_lines(stream), 1):
        if number == 1 and line.strip() in ("[", "{", "[{"):
            raise InputError(
                "The input is JSON spread over many lines. Save it as JSON Lines: one record a line."
            )
        if line.strip():
            yield _record(number, line.removeprefix("\ufeff"), options, system)


def answer_record(model: Model, record: Record) -> dict[str, Any]:
    if record.fault is None:
        return {"id": record.id, "answers": answer_rows(model, record.transcript, record.questions)}
    refused = [answer_row(question.id, refusal(None, record.fault)) for question in record.questions]
    return {"id": record.id, "answers": refused, "error": f"Line {record.line}: {record.fault}"}


def _lines(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(files.MAX_CHARACTERS + 1):
        yield line
        while len(line) > files.MAX_CHARACTERS and not line.endswith("\n"):  # The rest of an overlong line.
            line = stream.readline(files.MAX_CHARACTERS + 1)


def _record(number: int, line: str, options: Mapping[str, Any], system: str | None) -> Record:
    id_, questions = None, []
    try:
        data = files.parse_json(files.checked(line, "The record"), "The record")
        if not isinstance(data, dict):
            raise InputError("The record must be an object with 'id', 'transcript' and 'questions'.")
        id_ = number if data.get("id") is None else checked_id(data["id"])
        questions = parse_questions(data.get("questions"), options, data.get("system", system))
        if "transcript" not in data:
            raise InputError("The record has no 'transcript'.")
        require_text(data["transcript"], "The transcript")
    except InputError as error:
        return Record(number, id_, "", questions, error)
    return Record(number, id_, data["transcript"], questions, None)
