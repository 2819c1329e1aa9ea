"""Reading an output of `batch` that exists, so that `eval` can score it without a model.

With the input at hand, the gold comes from a `Dataset`:

    with Dataset(source, task, gold) as dataset, Output("answers.csv", note) as output:
        for labelled in dataset:
            answers = output.answers(labelled)  # For `cells_of`. None, and named, if the id has no row.

With only the output and a gold table, `output.dataset` stands in for the input. Its records have a
"transcript" in their `data` only if the output does.

    if is_output(source):
        with Output(source.path, note, source.encoding) as output, output.dataset(task, gold) as dataset:
            ...  # As above.

An answer has "id", "value" and "error". It has "confidence" and "usage" only where the file does, and a
table's "usage" has only "output_tokens". `output.warnings` is complete once the `with` block has ended.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Self

from handrail.batch.fields import Field, Fields, quoted
from handrail.batch.inputs.columns import Columns, plain
from handrail.batch.inputs.source import Source
from handrail.batch.labels import UnclearError
from handrail.batch.records import Record
from handrail.batch.scoring import gold_by_keys
from handrail.batch.values import amount_in, unguarded
from handrail.batch.worker import Task
from handrail.constraints.outline import Keys
from handrail.constraints.schemas.documents import pointer_of
from handrail.errors import InputError
from handrail.evaluation.dataset import Dataset, Labelled
from handrail.evaluation.gold_cells import value_in
from handrail.evaluation.gold_columns import attribute_of, errors_in
from handrail.evaluation.gold_files import Row, read_rows
from handrail.evaluation.gold_sheet import Sheet
from handrail.evaluation.notes import Notes
from handrail.evaluation.outputs_questions import questions_of


def is_output(source: Source) -> bool:
    """Whether the file holds answers, and lacks the texts or the questions that a model would need.

    A pipe cannot be looked into, and counts as an input.
    """
    if source.is_pipe or source.suffix == "/" or source.columns.text is not None:
        return False
    with suppress(InputError), closing(read_rows(source, "--encoding", lambda _: None)) as rows:
        for row in rows:
            asked = {found[0] for found in map(attribute_of, row.cells) if found}
            asked |= {str(answer["id"]) for answer in row.answers or ()}
            if any(source.columns.is_text(name) and name not in asked for name in row.cells):
                return bool(asked) and source.own_questions
            if any(plain(name.partition(".")[0]) == "questions" for name in row.cells) and not asked:
                return False
            # An output whose other columns were deleted, or one that another program wrote.
            return bool(
                asked or (row.id and (source.own_questions or any("." in each for each in row.cells)))
            )
    return False


class Output:
    def __init__(self, path: str, note: Callable[[str], None], encoding: str | None = None) -> None:
        self._notes, self._source = Notes(note), Source(path, Columns(), encoding, False, note)
        self._sheet = Sheet(self._source, "--encoding", self._notes)
        self.warnings = self._notes.told

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._sheet):
            self._sheet.name_unmatched_columns()
            self._notes.finish()

    def dataset(
        self, task: Task, gold: str | None, *, gold_encoding: str | None = None, limit: int | None = None
    ) -> Dataset:
        """A record for each row. If the task has no questions, the output's columns are the fields."""
        if task.questions is None:
            task = replace(task, questions=questions_of(self._sheet))
        records = (Record(row.place, row.id, _text_in(row)) for row in self._sheet.rows)
        return Dataset(self._source, task, gold, gold_encoding=gold_encoding, limit=limit, records=records)

    def answers(self, labelled: Labelled) -> list[dict[str, Any]] | None:
        if (row := self._row(labelled)) is None:
            return None
        fields = Fields(labelled.questions)
        answers = self._from_cells(row, fields) if row.answers is None else list(map(_checked, row.answers))
        answered = {str(answer["id"]) for answer in answers}
        for question in (each for each in labelled.questions if each.gold and str(each.id) not in answered):
            self._lacks(f"answer to {quoted(question.id)}")
        return answers

    def _row(self, labelled: Labelled) -> Row | None:
        """Records that share an id take its rows in order."""
        rows, id_, name = self._sheet.rows, labelled.record.id, self._sheet.name
        if not rows.count(id_) and len(alike := rows.ids_like(id_)) == 1 and rows.count(alike[0]) == 1:
            id_ = alike[0]
        if (count := rows.count(id_)) > 1:
            message = f"{name} has {count:,} rows with the id {quoted(id_)}. Records take them in order."
            self._notes.add(f"Ids that {name} repeats", message)
        if (row := next(rows.rows(id_, labelled.repeat), None)) is None:
            message = f"{name} has no row for the id {quoted(id_)}, so that record is not scored."
            self._notes.add(f"Records that {name} lacks", message)
        return row

    def _from_cells(self, row: Row, fields: Fields) -> list[dict[str, Any]]:
        errors, answers = errors_in(row.cells, fields), dict[str, dict[str, Any]]()
        read: dict[str, list[Keys]] = {}
        for column, (id_, keys) in self._sheet.cells(row, fields):
            answer = answers.setdefault(
                id_, {"id": id_, "value": None, "error": errors.get(id_), "unread": []}
            )
            read.setdefault(id_, []).append(keys)
            try:
                value = value_in(row.cells[column], fields.outline(id_), keys, self._sheet.notations[column])
            except UnclearError as error:
                self._sheet.remark(row, column, f"{error} It is not scored.")
                answer["unread"].append(keys)
            else:
                answer["value"] = _placed(answer["value"], keys, value)
        for question in (each for each in fields.questions if str(each.id) in answers):
            outline = fields.outline(id_ := str(question.id))
            for keys in gold_by_keys(question.gold, outline):
                # batch writes no column for an optional key that no answer has.
                if not (outline.may_lack(keys) or any(a[: len(keys)] == keys[: len(a)] for a in read[id_])):
                    answers[id_]["unread"].append(keys)
                    self._lacks(f"column {quoted(fields.name(Field(id_, keys)))}")
        _add_attributes(answers, row, fields)
        return list(answers.values())

    def _lacks(self, what: str) -> None:
        self._notes.add(
            "Answers that are absent", f"{self._sheet.name} has no {what}, so that is not scored."
        )


def _text_in(row: Row) -> dict[str, str]:
    text = row.cells.get("transcript_", row.cells.get("transcript"))
    return {"transcript": unguarded(text)} if isinstance(text, str) else {}


def _placed(whole: Any, keys: Keys, value: Any) -> Any:
    """`whole`, with the value at these keys. Null adds nothing, as an absent key counts as null."""
    if value is None or not keys:
        return whole if value is None else value
    members = whole if isinstance(whole, dict) else {}
    return members | {keys[0]: _placed(members.get(keys[0]), keys[1:], value)}


def _add_attributes(answers: dict[str, dict[str, Any]], row: Row, fields: Fields) -> None:
    for column, cell in row.cells.items():
        if not (found := attribute_of(column)):
            continue
        field = Field(found[0], ()) if found[0] in fields else fields.find(found[0])
        amount = amount_in(str(cell).replace(",", "."))
        if not (field and amount and field.question in answers):
            continue
        if found[1] == "confidence" and 0 <= amount.number <= 1.001:
            answers[field.question].setdefault("confidence", {})[pointer_of(field.keys)] = float(
                amount.number
            )
        elif found[1] == "outputtokens":
            answers[field.question]["usage"] = {"output_tokens": int(amount.number)}


def _checked(answer: dict[str, Any]) -> dict[str, Any]:
    """Drops a confidence or a usage that is not a map of numbers, as the file may have been edited."""

    def has_numbers(value: Any) -> bool:
        return isinstance(value, dict) and all(isinstance(each, int | float) for each in value.values())

    return {
        key: value
        for key, value in answer.items()
        if key not in ("confidence", "usage") or has_numbers(value)
    }
