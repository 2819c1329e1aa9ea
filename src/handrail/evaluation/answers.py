"""Answering labelled records, with each row kept on disk as `batch` keeps it, so that a broken run goes on.

A file of rows is named after all that decides the answers, and a row is found by its record's content. Gold
is part of neither, so correcting it costs no answer.
"""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from platformdirs import user_cache_path

from handrail import __version__
from handrail.batch.fingerprint import fingerprint
from handrail.batch.records import Record, digest
from handrail.batch.store import FileOutput
from handrail.batch.worker import Task, Worker
from handrail.errors import InputError, OptionError, first_line
from handrail.evaluation.row_store import RowStore

#: A fingerprint leaves these out, but they change the time that a run reports.
_SPEED_OPTIONS = ("threads", "device", "gpu_layers", "gpu_split", "draft")
_FILE_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".html")


@dataclass(frozen=True, slots=True)
class Keep:
    """Where rows stay for later evaluations. Without a folder, the cache has them until this one ends."""

    folder: str | None = None
    overwrite: bool = False
    retry_errors: bool = False


class Answerer:
    """One run's rows. The model is loaded at the first record that has none."""

    def __init__(self, task: Task, output: FileOutput) -> None:
        self._task, self._output = task, output
        self._worker: Worker | None = None
        #: How many of the rows that were asked for are from an earlier run.
        self.reused = 0
        with ExitStack() as stack:
            stack.enter_context(output)
            self._earlier = stack.enter_context(closing(RowStore[dict[str, Any]]()))
            for key, _, outcome in output.earlier_rows():
                self._earlier.add(key, outcome.row)
            self._open = stack.pop_all()

    def close(self) -> None:
        self._open.close()

    def row(self, record: Record) -> dict[str, Any]:
        """A row of `batch`, with the `seconds` that it took."""
        if "questions" in record.data:
            record = replace(
                record, data=record.data | {"questions": _without_gold(record.data["questions"])}
            )
        if found := next(iter(self._earlier.rows(record.key)), None):
            self.reused += 1
            return found
        if self._worker is None:
            self._worker = self._open.enter_context(
                closing(Worker(self._task.resumed_on(self._output.backend)))
            )
            self._output.backend = self._output.backend or self._worker.backend
        with self._output.attempt(record) as crashes:
            started = perf_counter()
            outcome = self._worker.answer(record, crashes)
        outcome.row["seconds"] = round(perf_counter() - started, 4)
        self._output.add(record, outcome)
        return outcome.row


class AnswerStore:
    """The rows of all runs of one evaluation. Those in the cache go if it ends without an error."""

    def __init__(self, keep: Keep, note: Callable[[str], None]) -> None:
        self._keep, self._note = keep, note
        self._names = Counter[str]()
        self._cached: list[FileOutput] = []
        if keep.folder is not None:
            path = Path(keep.folder)
            if not path.is_dir() and (path.exists() or path.suffix.lower() in _FILE_SUFFIXES):
                raise InputError(f"The output is a folder for each run's answers, and {path} names a file.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        for output in () if raised else self._cached:
            with suppress(OSError, InputError), output:  # Unless the same command has since begun to use it.
                Path(output.name).unlink(missing_ok=True)
                Path(f"{output.name}.handrail").unlink(missing_ok=True)

    @contextmanager
    def answerer(self, task: Task, first: Record) -> Iterator[Answerer]:
        """The first record tells inputs apart, also those from a pipe. Leaving the block closes the model."""
        task = replace(task, questions=_without_gold(task.questions))
        name, keep = self._name(task), self._keep
        answerer: Answerer | None
        if keep.folder is not None:
            if name is None:
                raise OptionError("Answers cannot be kept under an option that is a function or an object.")
            Path(keep.folder).mkdir(parents=True, exist_ok=True)
            answerer = Answerer(task, _output(Path(keep.folder, name), task, keep))
        elif name is None or not (answerer := self._in_cache(task, f"{_input_key(first)}-{name}")):
            with tempfile.TemporaryDirectory(prefix="handrail-") as folder:
                output = FileOutput(str(Path(folder, "rows.jsonl")), dict, overwrite=True, retry=False)
                with closing(Answerer(task, output)) as unkept:
                    yield unkept
            return
        with closing(answerer):
            yield answerer

    def _in_cache(self, task: Task, name: str) -> Answerer | None:
        root = os.environ.get("HANDRAIL_CACHE") or user_cache_path("handrail", appauthor=False)
        path = Path(root).expanduser() / "eval" / name
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            try:
                answerer = Answerer(task, output := _output(path, task, self._keep))
            except InputError:  # The rows are damaged, or are from another commit of the model.
                answerer = Answerer(task, output := _output(path, task, Keep(overwrite=True)))
        except (OSError, InputError) as error:
            self._note(f"This run cannot be resumed, as the cache cannot hold it: {first_line(error)}")
            return None
        self._cached.append(output)
        return answerer

    def _name(self, task: Task) -> str | None:
        """None if an option is a Python object, which has no fingerprint."""
        try:
            # A hub model has no commit before its first download, so that is for the run file to check.
            lasting = sorted(item for item in _identity(task).items() if item[0] != "commit")
            speed = [task.load_options.get(name) for name in _SPEED_OPTIONS]
            key = digest(json.dumps([__version__, lasting, speed]).encode())
        except TypeError:
            return None
        name = f"{re.sub(r'[^A-Za-z0-9.]+', '-', Path(task.model).name)[:60].strip('.-')}-{key}"
        self._names[name] += 1
        return f"{name}.jsonl" if self._names[name] == 1 else f"{name}-{self._names[name]}.jsonl"


def _output(path: Path, task: Task, keep: Keep) -> FileOutput:
    return FileOutput(str(path), lambda: _identity(task), overwrite=keep.overwrite, retry=keep.retry_errors)


def _identity(task: Task) -> dict[str, Any]:
    return fingerprint(task, None if task.questions is None else json.dumps(task.questions))


def _input_key(first: Record) -> str:
    return digest(json.dumps([first.id, first.data.get("transcript")]).encode())


def _without_gold(questions: Any) -> Any:
    if isinstance(questions, dict) and "questions" in questions:
        return questions | {"questions": _without_gold(questions["questions"])}
    if not isinstance(questions, list):
        return questions
    return [{k: v for k, v in q.items() if k != "gold"} if isinstance(q, dict) else q for q in questions]
