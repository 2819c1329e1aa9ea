"""The gold that a record carries, matched with the questions that it is asked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from handrail.batch.fields import Field, Fields, column_name, near_match, quoted
from handrail.batch.labels import UnfitError, fitted
from handrail.batch.outputs.table import cell_text, leaves
from handrail.batch.records import Record
from handrail.batch.scoring import gold_by_keys
from handrail.constraints.schemas.documents import pointer_of
from handrail.errors import InputError
from handrail.wire.questions import Question, parse_questions

#: For each labelled field, the values that count as right.
Gold: TypeAlias = dict[Field, list[Any]]


def record_gold(record: Record, fields: Fields, warn: Callable[[str], None]) -> Gold:
    """Gold for a question or field that is not asked is left out, and `warn` is told."""
    gold: Gold = {}
    for name, field, accepted in _labels(record, fields, warn):
        if field is None:
            hint = near_match(name, fields.names.values())
            warn(f"The gold for {quoted(name)} matches no field that is asked, and is not scored.{hint}")
        elif labels := _fitted(accepted, fields, field, warn):
            gold[field] = labels
    return gold


def with_gold(questions: Sequence[Question], gold: Gold) -> list[Question]:
    """The questions with this gold in the place of their own."""
    named: dict[str, dict[str, list[Any]]] = {}
    for (question, keys), accepted in gold.items():
        is_plain = len(keys) == 1 and keys[0][:1] not in ("", "/")
        named.setdefault(question, {})[keys[0] if is_plain else pointer_of(keys)] = accepted
    return [replace(each, gold=named.pop(str(each.id), {})) for each in questions]


def _labels(
    record: Record, fields: Fields, warn: Callable[[str], None]
) -> Iterator[tuple[str, Field | None, Sequence[Any]]]:
    """Each label's name, field and values. Of two for one field, the later is the more specific."""
    replaced = list[Question]()
    with suppress(InputError):  # They are not asked, so they need not be well formed.
        replaced = parse_questions(record.replaced_questions, {}) if record.replaced_questions else []
    for question in (each for each in [*fields.questions, *replaced] if each.gold):
        if (id_ := str(question.id)) not in fields:
            yield id_, None, ()
            continue
        outline = fields.outline(id_)
        for keys, accepted in gold_by_keys(question.gold, outline).items():
            field = Field(id_, keys)
            yield column_name(field), field if outline.has(keys) else None, accepted
    if isinstance(record.gold, Mapping):
        for keys, value in leaves(dict(record.gold)) if record.gold else ():
            yield (name := ".".join(keys)), fields.find(name), value if isinstance(value, list) else [value]
    elif record.gold is not None:
        warn("A record's 'gold' is not scored unless it is an object, such as {\"refund.promised\": true}.")


def _fitted(accepted: Sequence[Any], fields: Fields, field: Field, warn: Callable[[str], None]) -> list[Any]:
    outline, labels = fields.outline(field.question), []
    is_one_list = all(each is not None and not isinstance(each, list) for each in accepted)
    if is_one_list and outline.admits_kind(field.keys, list) and not outline.admits_kind(field.keys, str):
        accepted = [list(accepted)]  # For a list, ["a", "b"] is the value, and not two that are accepted.
    for label in accepted:
        try:
            labels.append(None if label is None else fitted(label, outline, field.keys))
        except UnfitError as error:
            name, text = quoted(fields.name(field)), quoted(cell_text(label))
            warn(f"No answer can equal the gold for {name}: {text} {error}")
            labels.append(label)
    return labels
