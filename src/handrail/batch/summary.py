"""What each question cost over a whole run, in memory that does not grow with the run."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.batch.records import Outcome
from handrail.batch.scoring import Score
from handrail.wire.rows import is_shortened

#: Questions with further ids are counted as one.
MAX_QUESTIONS = 100


class Quantiles:
    """A histogram of values, each rounded to so many significant digits."""

    def __init__(self, digits: int) -> None:
        self._digits, self._counts = digits, Counter[float]()

    def add(self, value: float) -> None:
        self._counts[float(f"{value:.{self._digits}g}")] += 1

    def quantile(self, share: float) -> float:
        """By nearest rank. 0 if there are no values."""
        left = math.ceil(share * self._counts.total())
        for value in sorted(self._counts):
            if (left := left - self._counts[value]) <= 0:
                return value
        return 0


@dataclass(slots=True)
class Cost:
    answers: int = 0
    shortened: int = 0
    failed: int = 0
    output_tokens: Quantiles = field(default_factory=lambda: Quantiles(5))
    latency_seconds: Quantiles = field(default_factory=lambda: Quantiles(3))
    #: Its part of the run's time. While several answers are open, they split the time evenly.
    own_seconds: float = 0


@dataclass(slots=True)
class Summary:
    records: int = 0
    failed: int = 0
    trimmed: int = 0
    #: The rows that thresholds were applied to, those with a cell to review, and those cells.
    checked_records: int = 0
    marked_records: int = 0
    marked_cells: int = 0
    score: Score = field(default_factory=Score)
    costs: dict[str, Cost] = field(default_factory=dict)

    def add(self, outcome: Outcome) -> None:
        self.records += 1
        self.failed += outcome.failed
        self.trimmed += "trimmed" in outcome.row
        if (marked := outcome.row.get("review")) is not None:
            self.checked_records += 1
            self.marked_records += bool(marked)
            self.marked_cells += len(marked)
        self.score.merge(outcome.score)
        timed = []
        for answer in _answers(outcome.row):
            name, usage = str(answer["id"]), answer["usage"]
            if name not in self.costs and len(self.costs) >= MAX_QUESTIONS:
                name = "(others)"
            cost = self.costs.setdefault(name, Cost())
            cost.answers += 1
            cost.failed += bool(answer["error"])
            cost.shortened += is_shortened(answer)
            if usage["prompt_tokens"]:  # Or it was refused, and never ran.
                seconds = usage["queue_seconds"] + usage["prefill_seconds"] + usage["generate_seconds"]
                cost.output_tokens.add(usage["output_tokens"])
                cost.latency_seconds.add(seconds)
                timed.append((seconds, name))
        part = last = 0.0
        for ended, (seconds, name) in enumerate(sorted(timed)):
            part, last = part + (seconds - last) / (len(timed) - ended), seconds
            self.costs[name].own_seconds += part


def _answers(row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """In OpenAI's format, answers have no question id, so the reply's `object` stands in."""
    body = row["response"]["body"] if "response" in row else row
    yield from body.get("answers", ())
    for part in body.get("choices", [body]):
        if "handrail" in part:
            reason = "length" if part.get("status") == "incomplete" else part.get("finish_reason")
            yield {"id": body["object"], "finish_reason": reason, **part["handrail"]}
