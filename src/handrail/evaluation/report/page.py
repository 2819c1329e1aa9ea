"""Filling the page's template."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from handrail.batch.journal import replacing
from handrail.evaluation import display
from handrail.evaluation.report.mistakes import Mistakes
from handrail.evaluation.results import ERROR_KINDS, Confusion, Evaluation

#: A confusion table has rows and columns for so many of the commonest values, and one for the rest.
_MAX_OPTIONS = 20
_OTHERS = "(others)"


def write_report(path: Path, title: str, evaluation: Evaluation, mistakes: Mistakes) -> None:
    html, style, script = (
        (files(__package__) / f"page.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.2f}%"
    runs = evaluation.runs or [evaluation]
    names = dict.fromkeys(name for run in runs for name in run.fields)
    parts = environment.from_string(html).generate(
        title=title,
        evaluation=evaluation,
        runs=runs,
        numbers={name: number for number, name in enumerate(names, 1)},
        mistakes=mistakes,
        kinds=ERROR_KINDS,
        show=display,
        matrix=_matrix,
        style=style,
        script=script,
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'",
    )
    with replacing(path.resolve()) as file:
        file.writelines(part.encode(errors="backslashreplace") for part in parts)


def _matrix(confusions: Sequence[Confusion]) -> dict[str, Any]:
    """The values, and for each as gold a row of (count, shade from 0 to 4, whether that answer is right)."""
    pairs = [(display.literal(each.gold), display.literal(each.answer), each.count) for each in confusions]
    uses = Counter[str]()
    for gold, answer, count in pairs:
        uses[gold] += count
        uses[answer] += count
    shown = sorted(value for value, _ in uses.most_common(_MAX_OPTIONS))
    counts = Counter[tuple[str, ...]]()
    for *pair, count in pairs:
        counts[tuple(value if value in shown else _OTHERS for value in pair)] += count
    values, rows = shown + [_OTHERS] * (len(uses) > len(shown)), {}
    for gold in values:
        if total := sum(row := [counts[gold, answer] for answer in values]):
            cells = zip(row, values, strict=True)
            rows[gold] = [(n, -(-4 * n // total), answer == gold != _OTHERS) for n, answer in cells]
    return {"answers": values, "rows": rows}


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
