"""Field accuracy against gold, for `batch` and `eval` alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.batch.values import comparable as comparable
from handrail.batch.values import is_same
from handrail.constraints.outline import Keys, Outline
from handrail.constraints.schemas.documents import pointer_keys
from handrail.wire.questions import Question

#: Stands for an answer that failed. It equals no gold.
MISSING = object()
_WARNINGS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Mark:
    right: bool
    null_is_right: bool


def marks(gold: Mapping[str, Sequence[Any]], value: Any) -> dict[str, Mark]:
    """A name that starts with / is a JSON Pointer."""
    return {
        name: mark(accepted, field_of(value, _keys(name, isinstance(value, dict) and name in value)))
        for name, accepted in gold.items()
    }


def mark(accepted: Sequence[Any], value: Any) -> Mark:
    return Mark(any(is_same(label, value) for label in accepted), None in map(comparable, accepted))


def field_of(value: Any, keys: Keys) -> Any:
    """A key that is absent, or whose parent is null, counts as null."""
    for key in keys if value is not MISSING else ():
        members = {str(n): item for n, item in enumerate(value)} if isinstance(value, list) else value
        value = members.get(key) if isinstance(members, dict) else None
    return value


def gold_by_keys(gold: Mapping[str, Sequence[Any]], outline: Outline) -> dict[Keys, Sequence[Any]]:
    """A question's gold, by the keys that lead to each field."""
    return {_keys(name, name[:1] == "/" and outline.names(name)): each for name, each in gold.items()}


def _keys(name: str, is_key: bool) -> Keys:
    return tuple(pointer_keys(name)) if name[:1] in ("", "/") and not is_key else (name,)


@dataclass
class Score:
    """The run file stores these four counts."""

    fields: int = 0
    right: int = 0
    #: The same for the fields whose gold is not null.
    stated: int = 0
    stated_right: int = 0

    def __post_init__(self) -> None:
        #: The first few things that were wrong with the gold.
        self.warnings: list[str] = []

    def add(self, mark: Mark) -> None:
        self.fields += 1
        self.right += mark.right
        self.stated += not mark.null_is_right
        self.stated_right += mark.right and not mark.null_is_right

    def add_answers(self, questions: Sequence[Question], answers: Sequence[Mapping[str, Any]]) -> None:
        """A question is listed once for each of its answers."""
        for question, answer in zip(questions, answers, strict=True):
            for mark in marks(question.gold, MISSING if answer["error"] else answer["value"]).values():
                self.add(mark)

    def warn(self, warnings: Iterable[str]) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))[:_WARNINGS_SHOWN]

    def merge(self, other: "Score") -> None:
        self.fields += other.fields
        self.right += other.right
        self.stated += other.stated
        self.stated_right += other.stated_right
        self.warn(other.warnings)

    def summary(self) -> str:
        """The warnings, and then the accuracy. Empty if there was no gold."""
        if not self.fields:
            return " ".join(self.warnings)
        text = f"Field accuracy: {self.right / self.fields:.3f} on {self.fields} fields"
        if self.stated:
            text += f"; {self.stated_right / self.stated:.3f} on the {self.stated} whose gold is not null"
        text += f". Null everywhere would score {1 - self.stated / self.fields:.3f}."
        return " ".join([*self.warnings, text])
