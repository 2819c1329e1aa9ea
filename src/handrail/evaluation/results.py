"""What an evaluation found, as frozen records. Their fields are the keys of its JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from handrail.batch.thresholds import Thresholds
from handrail.evaluation.statistics import Difference

#: The ways in which a cell can be wrong.
ERROR_KINDS = ("invented", "missed", "mistaken", "failed")


@dataclass(frozen=True, slots=True)
class Confusion:
    gold: Any
    answer: Any
    count: int


@dataclass(frozen=True, slots=True)
class Unmarked:
    """The cells that thresholds leave unmarked. `accuracy` is None if there are none."""

    cells: int
    share: float
    accuracy: float | None
    interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Of one field's labelled cells, or of all. Intervals are at 95%."""

    accuracy: float
    interval: tuple[float, float]
    #: The accuracy where the gold is not null. None if it is null everywhere.
    stated: float | None
    #: The accuracy of always answering null, and of always giving a field's commonest gold value.
    all_null: float
    commonest: float
    cells: int
    stated_cells: int
    right: int
    #: A value where the gold is null; null where it is not; another value; no answer at all.
    invented: int
    missed: int
    mistaken: int
    failed: int
    #: Against the first run, over the cells that both have. None for that run, or if they share none.
    difference: Difference | None
    #: None without thresholds.
    unmarked: Unmarked | None


@dataclass(frozen=True, kw_only=True)
class FieldScores(Scores):
    commonest_value: Any
    #: For an enum, boolean or choice: each pair of gold and answer, right ones too, the commonest first.
    confusions: tuple[Confusion, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Scores):
    """One run's scores. In a comparison it is the first run's, and `runs` has them all."""

    name: str
    records: int
    #: The time that answering took, without loading the model. None for a table, which does not hold it.
    seconds: float | None
    #: By column name: `question` or `question.field`.
    fields: Mapping[str, FieldScores]
    #: Those that were found for a precision, or that were applied.
    thresholds: Thresholds | None
    warnings: tuple[str, ...] = ()
    runs: tuple["Evaluation", ...] = ()

    def to_json(self) -> dict[str, Any]:
        """What `handrail eval --json` prints."""
        return {field.name: _as_json(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        stated = None if self.stated is None else round(self.stated, 3)
        return (
            f"Evaluation(accuracy={self.accuracy:.3f}, stated={stated}, all_null={self.all_null:.3f}, "
            f"records={self.records}, fields={len(self.fields)}, runs={len(self.runs) or 1})"
        )


def _as_json(value: Any) -> Any:
    if isinstance(value, Thresholds):
        return value.to_json()
    if is_dataclass(value):
        return {field.name: _as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _as_json(member) for key, member in value.items()}
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else value
