"""Counting one run's cells, and turning the counts into scores. A cell takes a few bytes."""

from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from handrail.batch.scoring import comparable
from handrail.batch.thresholds import FieldThreshold, Thresholds
from handrail.evaluation.cells import Cell
from handrail.evaluation.results import ERROR_KINDS, Confusion, Evaluation, FieldScores, Unmarked
from handrail.evaluation.statistics import Difference, clustered_wilson, paired_difference

#: A row for each cell: its record's number, then 1 or 0 for whether it is right, in one run or in two.
_Marks: TypeAlias = NDArray[np.int64]


class FieldTally:
    def __init__(self) -> None:
        self._marks = array("q")
        #: 0 stands for a cell that has none.
        self._confidences = array("d")
        #: By outcome, and of "stated" and "stated_right" cells.
        self.counts = Counter[str]()
        #: Values are counted by their comparable form, and shown as they were first spelled.
        self._spellings: dict[Hashable, Any] = {}
        self._gold = Counter[Hashable]()
        self._pairs = Counter[tuple[Hashable, Hashable]]()

    def add(self, record: int, cell: Cell) -> None:
        right = cell.outcome == "right"
        self._marks.extend((record, right))
        self._confidences.append(cell.confidence or 0)
        self.counts[cell.outcome] += 1
        if not cell.null_is_right:
            self.counts.update(stated=1, stated_right=right)
        if cell.options and cell.outcome != "failed":
            answer = self._key(cell.value)
            self._pairs[answer if right or not cell.accepted else self._key(cell.accepted[0]), answer] += 1
        self._gold.update(list(dict.fromkeys(map(self._key, cell.accepted))))

    def _key(self, value: Any) -> Hashable:
        self._spellings.setdefault(key := comparable(value), value)
        return key

    def marks(self) -> _Marks:
        return np.array(self._marks, np.int64).reshape(-1, 2)

    def ratings(self) -> list[tuple[float, bool]]:
        return list(zip(self._confidences, map(bool, self._marks[1::2]), strict=True))

    def unmarked(self, threshold: FieldThreshold | None) -> _Marks:
        return self.marks()[[bool(threshold and threshold.accepts(each)) for each in self._confidences]]

    def paired(self, first: "FieldTally") -> _Marks:
        theirs, ours = first.marks(), self.marks()
        _, in_theirs, in_ours = np.intersect1d(theirs[:, 0], ours[:, 0], return_indices=True)
        return np.column_stack([theirs[in_theirs], ours[in_ours, 1]])

    def commonest(self) -> tuple[Any, int]:
        """The one answer that would be right most often, and how often."""
        key, count = max(self._gold.items(), key=lambda item: item[1], default=(None, 0))
        return self._spellings.get(key), count

    def confusions(self) -> tuple[Confusion, ...]:
        spelled = self._spellings
        return tuple(Confusion(spelled[a], spelled[b], n) for (a, b), n in self._pairs.most_common())


class Tally:
    def __init__(self, name: str) -> None:
        self.name = name
        self.fields: dict[str, FieldTally] = {}
        #: The columns that the questions spell out, in their order, also those that have no label.
        self.columns: list[str] = []
        self.records = 0
        self.seconds: float | None = 0.0
        self.has_confidence = False

    def add(self, record: int, cells: Iterable[Cell], seconds: float | None) -> None:
        """A record has the same number in all runs."""
        self.records += 1
        self.seconds = None if seconds is None or self.seconds is None else self.seconds + seconds
        for cell in cells:
            if cell.name not in self.fields:
                self.fields[cell.name] = FieldTally()
            self.fields[cell.name].add(record, cell)
            self.has_confidence |= cell.outcome != "failed" and cell.confidence is not None

    def ratings(self) -> dict[str, list[tuple[float, bool]]]:
        """What `calibrate` takes. A column that is scored as a part of a larger value is left out."""
        parts = tuple(f"{name}." for name in self.fields)
        unlabelled = [name for name in self.columns if name not in self.fields and not name.startswith(parts)]
        return {name: field.ratings() for name, field in self._ordered()} | {name: [] for name in unlabelled}

    def _ordered(self) -> list[tuple[str, FieldTally]]:
        names = dict.fromkeys([*self.columns, *self.fields])
        return [(name, self.fields[name]) for name in names if name in self.fields]

    def evaluation(self, first: "Tally | None", thresholds: Thresholds | None) -> Evaluation:
        """`first` is the run to compare with."""
        return Evaluation(
            **self._scores(list(self.fields), first, thresholds),
            name=self.name,
            records=self.records,
            seconds=self.seconds and round(self.seconds, 4),
            fields={
                name: FieldScores(
                    **self._scores([name], first, thresholds),
                    commonest_value=field.commonest()[0],
                    confusions=field.confusions(),
                )
                for name, field in self._ordered()
            },
            thresholds=thresholds,
        )

    def _scores(self, names: list[str], first: "Tally | None", limits: Thresholds | None) -> dict[str, Any]:
        """The fields of `Scores`, over the cells of the named columns."""
        chosen = {name: self.fields[name] for name in names}
        counts = sum((field.counts for field in chosen.values()), Counter[str]())
        totals, rights = _by_record([field.marks() for field in chosen.values()])
        cells, stated = sum(totals), counts["stated"]
        earlier = first.fields if first else {}
        paired = [field.paired(earlier[name]) for name, field in chosen.items() if name in earlier]
        kept = [field.unmarked(limits.fields.get(name)) for name, field in chosen.items()] if limits else []
        return {
            "accuracy": counts["right"] / cells,
            "interval": clustered_wilson(rights, totals),
            "stated": counts["stated_right"] / stated if stated else None,
            "all_null": (cells - stated) / cells,
            "commonest": sum(field.commonest()[1] for field in chosen.values()) / cells,
            "cells": cells,
            "stated_cells": stated,
            **{outcome: counts[outcome] for outcome in ("right", *ERROR_KINDS)},
            "difference": _difference(paired),
            "unmarked": _unmarked(kept, cells) if limits else None,
        }


def _by_record(fields: Sequence[_Marks]) -> list[list[int]]:
    """For each record: its cells, and then its right ones in each run."""
    records, *rights = np.concatenate(fields).T
    return [np.bincount(records, weights).astype(int).tolist() for weights in (None, *rights)]


def _difference(paired: Sequence[_Marks]) -> Difference | None:
    if not any(map(len, paired)):
        return None
    totals, first, second = _by_record(paired)
    return paired_difference(first, second, totals)


def _unmarked(kept: Sequence[_Marks], cells: int) -> Unmarked:
    totals, rights = _by_record(kept)
    count = sum(totals)
    return Unmarked(
        count, count / cells, sum(rights) / count if count else None, clustered_wilson(rights, totals)
    )
