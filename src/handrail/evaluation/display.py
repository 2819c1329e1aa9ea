"""Scores and values as text, the same on a terminal and on the page."""

import json
from typing import Any

from handrail.batch.thresholds import Thresholds
from handrail.evaluation.statistics import Difference


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def interval(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]:.2f}-{bounds[1]:.2f}"


def difference(found: Difference | None) -> str:
    return "-" if found is None else f"{found.value:+.3f} ({found.low:+.2f} to {found.high:+.2f})"


def verdict(found: Difference | None) -> str:
    """Empty unless the interval leaves out zero."""
    return "" if found is None else "better" if found.low > 0 else "worse" if found.high < 0 else ""


def threshold(thresholds: Thresholds, name: str) -> str:
    """A field's threshold, or why it has none."""
    if (field := thresholds.fields.get(name)) is None:
        return "None. The file of thresholds lacks this field."
    return f"None. {field.reason or ''}".strip() if field.threshold is None else f"{field.threshold:.6g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:,.1f} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def literal(value: Any, max_characters: int = 1000) -> str:
    """As JSON, so that the text "null" differs from null."""
    return clipped(json.dumps(value, ensure_ascii=False), max_characters)


def clipped(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else f"{text[: max_characters - 3]}..."
