"""Scoring a record's answers, one labelled field at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from handrail.batch.fields import Field, Fields
from handrail.batch.outputs.table import confidence_of
from handrail.batch.scoring import comparable, field_of, gold_by_keys, mark
from handrail.wire.questions import Question

#: "invented" is a value where null would be right, and "missed" is null where it is not.
CellOutcome: TypeAlias = Literal["right", "invented", "missed", "mistaken", "failed"]


@dataclass(frozen=True, slots=True)
class Cell:
    #: "question" or "question.field", as in batch's tables.
    name: str
    accepted: Sequence[Any]
    #: None if the answer failed.
    value: Any
    outcome: CellOutcome
    confidence: float | None = None
    #: The values of an enum, a boolean or a choice, other than null.
    options: Sequence[Any] = ()

    @property
    def null_is_right(self) -> bool:
        return mark(self.accepted, None).right


def cells_of(questions: Sequence[Question], answers: Sequence[Mapping[str, Any]]) -> list[Cell]:
    """Of several samples, the first is scored. A question that is not among the answers gives no cells."""
    fields, cells = Fields(questions), []
    first = {str(answer["id"]): answer for answer in reversed(answers)}
    for question in questions:
        if not question.gold or (answer := first.get(id_ := str(question.id))) is None:
            continue
        outline = fields.outline(id_)
        for keys, accepted in gold_by_keys(question.gold, outline).items():
            if keys in answer.get("unread", ()):  # A table of answers has no column for it.
                continue
            value = None if answer["error"] else field_of(answer["value"], keys)
            outcome = "failed" if answer["error"] else _outcome(accepted, value)
            name, confidence = fields.name(Field(id_, keys)), confidence_of(answer, keys)
            cells.append(Cell(name, accepted, value, outcome, confidence, outline.options(keys)))
    return cells


def _outcome(accepted: Sequence[Any], value: Any) -> CellOutcome:
    if mark(accepted, value).right:
        return "right"
    if comparable(value) is None:
        return "missed"
    return "invented" if mark(accepted, None).right else "mistaken"
