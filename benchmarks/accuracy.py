"""Field accuracy against the gold labels of the call workload."""

import json
from collections.abc import Sequence
from typing import Any

from benchmarks.workload import is_valid


def field_accuracy(questions: Sequence[dict[str, Any]], texts: Sequence[str]) -> float | None:
    """Case and outer spaces are ignored, and lists are sets. An invalid answer has all its fields wrong."""
    right = []
    for question, text in zip(questions, texts, strict=True):
        answer = json.loads(text) if question.get("gold") and is_valid(text, question["schema"]) else {}
        for field, accepted in question.get("gold", {}).items():
            right.append(field in answer and _plain(answer[field]) in map(_plain, accepted))
    return sum(right) / len(right) if right else None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return frozenset(map(_plain, value))
    return value.strip().casefold() if isinstance(value, str) else json.dumps(value)
