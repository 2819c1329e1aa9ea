"""Answers against the gold labels of the call workload, and the statistics of that."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.workload import is_valid
from handrail.batch.scoring import MISSING, Mark, marks


def marks_of(question: dict[str, Any], text: str) -> dict[str, Mark]:
    """An invalid answer has all its fields wrong."""
    gold = question.get("gold", {})
    return marks(gold, json.loads(text) if gold and is_valid(text, question["schema"]) else MISSING)


def field_accuracy(questions: Sequence[dict[str, Any]], texts: Sequence[str]) -> float | None:
    right = [mark.right for pair in zip(questions, texts, strict=True) for mark in marks_of(*pair).values()]
    return sum(right) / len(right) if right else None


def with_interval(calls: Sequence[Sequence[float]], sign: str = "") -> str:
    """The mean, and its 95% interval. Whole calls are resampled, as the fields of one are not independent."""
    sums, counts = np.array([[sum(call), len(call)] for call in calls]).T
    drawn = np.random.default_rng(0).integers(len(calls), size=(2000, len(calls)))
    low, high = np.quantile(sums[drawn].sum(1) / counts[drawn].sum(1).clip(1), [0.025, 0.975])
    return f"{sums.sum() / counts.sum():{sign}.2f} ({low:{sign}.2f} to {high:{sign}.2f})"


def auroc(rated: Sequence[tuple[float, bool]]) -> float:
    """The chance that a right field has a higher confidence than a wrong one."""
    right, wrong = (np.array([rating for rating, mark in rated if mark is each]) for each in (True, False))
    return float((np.sign(right[:, None] - wrong).mean() + 1) / 2)
