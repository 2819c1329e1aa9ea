"""The actor class for users' own Ray Data pipelines."""

import json
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from handrail.backends.config import LoadOptions
from handrail.batch.records import Record
from handrail.batch.trimming import Trim
from handrail.batch.worker import Task, Worker
from handrail.errors import InputError
from handrail.ray.cluster import DEFAULT_THREADS


class Answerer:
    """For `Dataset.map_batches`. It holds one engine, and adds the columns `answers` and `error`.

    `answers` is JSON text: its values differ in type from question to question, which a column's cannot.
    """

    def __init__(
        self,
        model: str,
        questions: Any,
        *,
        text_column: str = "transcript",
        trim: Trim | None = None,
        **load_options: Unpack[LoadOptions],
    ) -> None:
        """`questions` is what a file of questions holds. Reserve as many CPUs as there are `threads`."""
        threads = load_options.get("threads") or DEFAULT_THREADS
        task = Task(model, {**load_options, "threads": threads}, questions, trim=trim)
        task.check_questions()
        self._text_column, self._trims, self._worker = text_column, trim is not None, Worker(task)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if self._text_column not in batch:
            raise InputError(f"There is no column {self._text_column!r}. Name the text's with text_column.")
        rows = [
            self._worker.answer(Record("the row", None, {"transcript": text})).row
            for text in batch[self._text_column]
        ]
        added = {
            "answers": np.array([json.dumps(row["answers"]) for row in rows], object),
            "error": np.array([row.get("error", "").removeprefix("The row: ") for row in rows], object),
        }
        if self._trims:
            removed = [row.get("trimmed", {}).get("characters", 0) for row in rows]
            added["trimmed_characters"] = np.array(removed)
        return {**batch, **added}
