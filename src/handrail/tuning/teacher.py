"""Labels from a teacher: those parts of a larger model's answers that it is confident of."""

import ipaddress
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handrail.batch.fields import Field, Fields
from handrail.batch.fingerprint import fingerprint
from handrail.batch.gold import Gold, with_gold
from handrail.batch.outputs.table import cell_text, confidence_of
from handrail.batch.records import Outcome, Record, digest
from handrail.batch.scoring import field_of
from handrail.batch.store import FileOutput
from handrail.batch.worker import Task, Worker
from handrail.errors import InputError, OptionError, needs_extra
from handrail.evaluation.dataset import Dataset, Labelled
from handrail.evaluation.row_store import RowStore
from handrail.tuning.progress import Reporter
from handrail.wire.rows import is_failed

_MIN_CONFIDENCE = 0.7
#: A long text is one of many wordings, so it needs the least confidence for each so many characters.
_CHARACTERS_PER_JUDGEMENT = 20
#: The student's other options name its own weights or template.
_SHARED_LOAD_OPTIONS = ("device", "threads", "context_tokens", "trust_remote_code", "progress")


@dataclass(frozen=True, slots=True)
class Teacher:
    #: A local model, or the URL of a server that speaks OpenAI's API.
    name: str
    #: The model's name on that server.
    served_model: str | None
    min_confidence: float

    @property
    def is_server(self) -> bool:
        return self.name.lower().startswith(("http://", "https://"))


def teacher_of(name: str | None, served_model: str | None, min_confidence: float | None) -> Teacher | None:
    if name is None:
        if served_model is not None or min_confidence is not None:
            raise OptionError("teacher_model and min_confidence need a teacher.")
        return None
    teacher = Teacher(name, served_model, _MIN_CONFIDENCE if min_confidence is None else min_confidence)
    if not (isinstance(teacher.min_confidence, int | float) and 0 <= teacher.min_confidence <= 1):
        raise OptionError("min_confidence must be a number from 0 to 1.")
    if served_model is not None and not teacher.is_server:
        raise OptionError("teacher_model names a model on a server, so teacher must be the server's URL.")
    return teacher


def labelled_by(
    teacher: Teacher, dataset: Dataset, task: Task, out: Path, overwrite: bool, reporter: Reporter
) -> Iterator[Labelled]:
    """The teacher's answers are kept beside the adapter's folder, so that none is asked for twice."""
    kept = {name: value for name, value in task.load_options.items() if name in _SHARED_LOAD_OPTIONS}
    task = replace(task, model=teacher.name, load_options=kept, options={**task.options, "confidence": True})
    with ExitStack() as stack:
        rows = stack.enter_context(closing(RowStore[dict[str, Any]]()))
        output = _open(f"{out}.teacher.jsonl", partial(_identity, teacher, task), overwrite, rows, stack)
        if missing := sum(not rows.count(each.record.key) for each in dataset):
            with ExitStack() as running, reporter.stage("Labelling", missing) as advance:
                answer = _answerer(teacher, task, missing, reporter, running)
                for record in (each.record for each in dataset if not rows.count(each.record.key)):
                    output.add(record, outcome := answer(record))
                    rows.add(record.key, outcome.row)
                    advance(1)
        yield from _confident(teacher, dataset, rows, reporter)


def _open(
    path: str, identify: Callable[[], dict[str, Any]], overwrite: bool, rows: RowStore[Any], stack: ExitStack
) -> FileOutput:
    """Answers cost time or money, so `overwrite` drops only those that are of no use."""
    try:
        with FileOutput(path, identify, overwrite=False, retry=False) as earlier:
            deque(earlier.earlier_rows(), 0)
        overwrite = False
    except InputError:
        if not overwrite:
            raise
    output = stack.enter_context(FileOutput(path, identify, overwrite=overwrite, retry=False))
    for key, _, outcome in output.earlier_rows():
        rows.add(key, outcome.row)
    return output


def _identity(teacher: Teacher, task: Task) -> dict[str, Any]:
    questions = None if task.questions is None else json.dumps(task.questions)
    if not teacher.is_server:
        return fingerprint(task, questions)
    server = digest(json.dumps([teacher.name, teacher.served_model]).encode())  # A URL may hold a password.
    return fingerprint(replace(task, model="", load_options={}), questions) | {"teacher": server}


def _answerer(
    teacher: Teacher, task: Task, records: int, reporter: Reporter, stack: ExitStack
) -> Callable[[Record], Outcome]:
    if not teacher.is_server:
        return stack.enter_context(closing(Worker(task))).answer
    with needs_extra("tune", "A teacher on a server"):
        from handrail.tuning.server_teacher import ServerTeacher
    server = stack.enter_context(closing(ServerTeacher(teacher.name, teacher.served_model)))
    notice = (
        f"The texts and questions of {records:,} records will be sent to {server.model} on {server.host}."
    )
    reporter.announce(notice, leaves_machine=not _is_loopback(urlsplit(teacher.name).hostname))

    def answer(record: Record) -> Outcome:
        text = record.data["transcript"]
        is_text = isinstance(text, str) and text.strip()
        answers = server.answers(text, task.questions_for(record)) if is_text else []
        return Outcome({"id": record.id, "answers": answers}, any(map(is_failed, answers)))

    return answer


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _confident(
    teacher: Teacher, dataset: Dataset, rows: RowStore[dict[str, Any]], reporter: Reporter
) -> Iterator[Labelled]:
    fields = used = unrated = 0
    had_gold, first_error = False, None
    for each in dataset:
        outlines, gold = Fields(each.questions), Gold()
        answers = {str(one["id"]): one for one in reversed(next(rows.rows(each.record.key))["answers"])}
        for field in outlines.names:
            fields += 1
            if (answer := answers.get(field.question)) is None:
                continue
            first_error = first_error or answer["error"]
            if _is_confident(answer, field, teacher.min_confidence):
                gold[field] = [field_of(answer["value"], field.keys)]
                unrated += answer.get("confidence") is None
        used, had_gold = used + len(gold), had_gold or any(question.gold for question in each.questions)
        if gold:
            yield replace(each, questions=with_gold(each.questions, gold))
    if had_gold:
        reporter.warn("The records' own gold is not used, since there is a teacher.")
    if first_error:
        reporter.warn(f"The teacher failed on some questions. The first error: {first_error}")
    if unrated:
        reporter.warn("The teacher gave no log-probabilities, so its doubtful answers are used too.")
    if not used:
        raise InputError("The teacher gave no confident answer. Take another, or lower --min-confidence.")
    reporter.say(f"The teacher's answers are used for {used:,} of {fields:,} fields.")


def _is_confident(answer: Mapping[str, Any], field: Field, least: float) -> bool:
    if is_failed(answer) or answer["shortened"] or answer["finish_reason"] == "length":
        return False
    confidence = confidence_of(answer, field.keys)
    text = cell_text(field_of(answer["value"], field.keys)) or ""
    judgements = max(1, len(text) / _CHARACTERS_PER_JUDGEMENT)
    return confidence is None or bool(confidence >= least**judgements)
