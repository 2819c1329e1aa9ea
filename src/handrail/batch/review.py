"""Marking the cells that a person should check: those whose confidence is below their field's threshold.

Marks follow from a row alone, so other thresholds can be applied to an output without answering again.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO, TypeAlias

from handrail.batch.fields import Fields, quoted
from handrail.batch.fingerprint import differences
from handrail.batch.outputs.table import Column, column_names, confidence_of, leaves, named_answers
from handrail.batch.records import Outcome, Record
from handrail.batch.run import PipeOutput
from handrail.batch.thresholds import Thresholds
from handrail.batch.worker import Task
from handrail.constraints.outline import Keys

Answer: TypeAlias = Mapping[str, Any]

#: Options that leave the answers as they are.
_HARMLESS = ("confidence", "logprobs", "prompt_logprobs", "timeout", "context_tokens")
#: An object's keys may be free text, so there is no end to the names that could be told.
_MAX_NAMES_TOLD = 100


class Marker:
    """Also tells the user, once, of each field that has a threshold and no column, or the reverse."""

    def __init__(self, thresholds: Thresholds, task: Task, note: Callable[[str], None]) -> None:
        self._thresholds, self._note = thresholds.fields, note
        self._unmatched, self._told = dict.fromkeys(thresholds.fields), set[str]()
        self._fields = None if task.questions is None else Fields(task.check_questions())
        if self._fields:  # The questions are known, so the user need not wait to be told.
            blank: Answer = {"value": None, "error": None, "confidence": {}}
            self._marks([{"id": each.id, **blank} for each in self._fields.questions])

    def mark(self, row: dict[str, Any]) -> bool:
        """Lists the column names of the cells to check under "review". Returns whether that changed it."""
        if "answers" not in row:
            return False
        before, row["review"] = row.get("review"), self._marks(row["answers"])
        return bool(before != row["review"])

    def finish(self) -> None:
        if self._unmatched:
            self._note(f"No answer has these fields of the thresholds: {_listed(self._unmatched)}.")

    def _marks(self, answers: Sequence[Answer]) -> list[str]:
        cells = dict(cells_in(answers, self._expected))
        deciding = {cell: list(_deciding(cell, answer)) for cell, answer in cells.items()}
        columns = dict.fromkeys(itertools.chain(cells, *deciding.values()))
        names = dict(zip(columns, column_names(columns), strict=True))
        marked, lacking, unrated = [], [], []
        for cell, answer in cells.items():
            column = next((each for each in deciding[cell] if names[each] in self._thresholds), cell)
            field, confidence = self._thresholds.get(names[column]), confidence_of(answer, column[1])
            if not (field and field.accepts(confidence)):
                marked.append(names[cell])
            if not field or field.threshold is None:
                lacking.append(names[cell])
            elif confidence is None:
                unrated.append(names[cell])
        for name in names.values():
            self._unmatched.pop(name, None)
        self._tell(lacking, "These fields have no threshold")
        self._tell(unrated, "The questions of these fields turn confidence off")
        return marked

    def _expected(self, answer: Answer) -> Sequence[Keys]:
        """Where each record brings its questions, the thresholds' names stand in for the schema."""
        if self._fields:
            return self._fields.outline(str(answer["id"])).leaves
        start, present = f"{answer['id']}.", {".".join(keys): keys for keys, _ in leaves(answer["value"])}
        paths = (name.removeprefix(start) for name in self._thresholds if name.startswith(start))
        return [present.get(path) or tuple(path.split(".")) for path in paths]

    def _tell(self, names: list[str], cause: str) -> None:
        if len(self._told) < _MAX_NAMES_TOLD and (new := [each for each in names if each not in self._told]):
            self._told.update(new)
            self._note(f"{cause}, so all their cells are marked: {_listed(new)}.")


class MarkedPipe(PipeOutput):
    def __init__(self, file: TextIO, mark: Callable[[dict[str, Any]], bool]) -> None:
        super().__init__(file)
        self._mark = mark

    def add(self, record: Record, outcome: Outcome) -> None:
        self._mark(outcome.row)
        super().add(record, outcome)


def unmark(row: dict[str, Any]) -> bool:
    """For a run without thresholds, whose new rows would otherwise look as if they needed no review."""
    return row.pop("review", None) is not None


def changed_since(thresholds: Thresholds, fingerprint: Mapping[str, Any]) -> list[str]:
    """What sets a run apart from the one that was calibrated. Records' own questions cannot be compared."""
    before = thresholds.fingerprint or fingerprint
    skipped = _HARMLESS + ("questions",) * ("questions" not in before or "questions" not in fingerprint)
    names = (name for name in differences(before, fingerprint) if name not in skipped)
    return list(dict.fromkeys("model" if name == "commit" else name for name in names))


def cells_in(
    answers: Iterable[Answer], expected: Callable[[Answer], Sequence[Keys]]
) -> Iterator[tuple[Column, Answer]]:
    """An empty cell is an answer too, so an expected field counts where the value leaves it out."""
    for question, answer in named_answers(answers).items():
        present = dict(leaves(answer["value"]))
        objects = _parents(present)
        named = [
            keys
            for keys in expected(answer)
            if keys not in objects and all(present.get(keys[:n]) is None for n in range(len(keys)))
        ]
        spelled_out = _parents(named)
        for keys in dict.fromkeys([*named, *(each for each in present if each not in spelled_out)]):
            yield (question, keys, ""), answer


def _parents(paths: Iterable[Keys]) -> set[Keys]:
    return {keys[:n] for keys in paths for n in range(len(keys))}


def _deciding(cell: Column, answer: Answer) -> Iterator[Column]:
    """Whose threshold may stand for a cell: its own, the first sample's, or that of an object around it."""
    question, keys, _ = cell
    first = str(answer["id"]) if answer.get("sample") else question
    for count in range(len(keys), -1, -1):
        yield from ((each, keys[:count], "") for each in (question, first))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))
