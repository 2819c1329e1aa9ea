"""Field accuracy, against the `gold` that questions carry."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.constraints.outline import Keys, Outline
from handrail.constraints.schemas.documents import pointer_keys
from handrail.wire.questions import Question

#: Stands for an answer that failed, or a field that it lacks. It equals no gold.
MISSING = object()


@dataclass(frozen=True, slots=True)
class Mark:
    right: bool
    null_is_right: bool


def marks(gold: Mapping[str, Sequence[Any]], value: Any) -> dict[str, Mark]:
    """Case and outer spaces are ignored, and lists are sets. A name that starts with / is a JSON Pointer."""
    return {
        name: Mark(_plain(_field(value, name)) in map(_plain, accepted), None in accepted)
        for name, accepted in gold.items()
    }


@dataclass(slots=True)
class Score:
    fields: int = 0
    right: int = 0
    #: The same for the fields whose gold is not null.
    stated: int = 0
    stated_right: int = 0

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

    def merge(self, other: "Score") -> None:
        self.fields += other.fields
        self.right += other.right
        self.stated += other.stated
        self.stated_right += other.stated_right

    def summary(self) -> str:
        text = f"Field accuracy: {self.right / self.fields:.3f} on {self.fields} fields"
        if self.stated:
            text += f"; {self.stated_right / self.stated:.3f} on the {self.stated} whose gold is not null"
        return f"{text}. Null everywhere would score {1 - self.stated / self.fields:.3f}."


def gold_by_keys(gold: Mapping[str, Sequence[Any]], outline: Outline) -> dict[Keys, Sequence[Any]]:
    """A question's gold, by the keys that lead to each field."""

    def keys_of(name: str) -> Keys:
        is_pointer = name == "" or (name[0] == "/" and not outline.names(name))
        return tuple(pointer_keys(name)) if is_pointer else (name,)

    return {keys_of(name): accepted for name, accepted in gold.items()}


def _field(value: Any, name: str) -> Any:
    is_pointer = name[:1] in ("", "/") and not (isinstance(value, dict) and name in value)
    for key in pointer_keys(name) if is_pointer else [name]:
        members = {str(n): item for n, item in enumerate(value)} if isinstance(value, list) else value
        value = members.get(key, MISSING) if isinstance(members, dict) else MISSING
    return value


def _plain(value: Any) -> Hashable:
    if isinstance(value, list):
        return frozenset(map(_plain, value))
    if isinstance(value, dict):
        return "object", frozenset((key, _plain(member)) for key, member in value.items())
    if isinstance(value, bool):  # Or it would equal a number.
        return "boolean", value
    plain: Hashable = value.strip().casefold() if isinstance(value, str) else value
    return plain
