"""The labelled records that `eval` scores and `tune` learns from."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from handrail.batch import files
from handrail.batch.fields import Fields
from handrail.batch.gold import Gold, record_gold, with_gold
from handrail.batch.inputs.formats import read_records
from handrail.batch.inputs.source import Source
from handrail.batch.records import Record
from handrail.batch.worker import Task
from handrail.errors import InputError
from handrail.evaluation.notes import Notes
from handrail.evaluation.row_store import RowStore
from handrail.wire.questions import Question


@dataclass(frozen=True, slots=True)
class Labelled:
    record: Record
    #: Each has the record's gold for it, or none.
    questions: list[Question]
    #: How many earlier records of the input have the same id.
    repeat: int = 0


class Dataset:
    """Reads the input once, when it is made. It can then be iterated many times, in the input's order.

    With `needs_gold`, it has only records with a label, and `limit` counts those.
    """

    def __init__(
        self,
        source: Source,
        task: Task,
        gold: str | None = None,
        *,
        gold_encoding: str | None = None,
        limit: int | None = None,
        needs_gold: bool = True,
    ) -> None:
        self._task, self._notes = task, Notes(source.note)
        self._source = replace(source, note=self._notes.tell)
        self._shared: Fields | None = None
        #: What matched nothing or could not be used. Each was also told through `source.note`.
        self.warnings = self._notes.told
        with ExitStack() as stack:
            self._kept = stack.enter_context(closing(RowStore[tuple[Record, int, Gold]]()))
            with closing(self._from_records()) as found:
                for record, repeat, labels in found:
                    if labels or not needs_gold:
                        self._kept.add(record.id, (record, repeat, labels))
                    if len(self) == limit:
                        break
            self._notes.finish()
            if not len(self):
                raise InputError(f"No record of {files.label(source.path)} has gold.")
            stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kept.close()

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Labelled]:
        for record, repeat, gold in self._kept:
            yield Labelled(record, with_gold(self._fields(record).questions, gold), repeat)

    def _fields(self, record: Record) -> Fields:
        return Fields(self._task.questions_for(record))

    def _from_records(self):
        for record in read_records(self._source):
            if not record.fault:
                yield record, 0, record_gold(record, self._fields(record), partial(self._notes.add, "Labels"))
