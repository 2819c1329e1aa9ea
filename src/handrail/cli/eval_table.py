"""An evaluation as tables on a terminal, in 80 columns."""

from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from handrail.cli.output import escaped
from handrail.evaluation import display
from handrail.evaluation.results import ERROR_KINDS, Evaluation, FieldScores, Scores

_CONFUSIONS_SHOWN = 3
_STYLES = {"better": "green", "worse": "red"}


def print_evaluation(evaluation: Evaluation) -> None:
    console, runs = Console(), evaluation.runs or [evaluation]
    for number, run in enumerate(runs, 1):
        console.print(_text(f"Run {number}: {run.name}" if evaluation.runs else run.name, "bold"))
        for part in _details(run):
            console.print(part, "", sep="\n")
    if evaluation.runs:
        console.print(_runs(runs), "", sep="\n")
    if evaluation.warnings:  # They went to stderr as they came up.
        console.print(
            _text(f"See the {display.counted(len(evaluation.warnings), 'warning')} above.", "yellow")
        )


def _details(run: Evaluation) -> Iterator[RenderableType]:
    took = "" if run.seconds is None else f", answered in {display.duration(run.seconds)}"
    yield _text(
        f"{display.counted(run.cells, 'labelled cell')} in {display.counted(run.records, 'record')}{took}."
    )
    yield _by_field(
        run, ["Accuracy", "95%\ninterval", "Stated", "Always\nnull", "Commonest\nanswer"], _accuracy
    )
    titles = ["Cells", *map(str.capitalize, ERROR_KINDS), "Commonest answer"]
    yield _by_field(run, titles, _errors)
    if lines := [line for name, field in run.fields.items() for line in _confusions(name, field)]:
        yield _table(["Confused in", "Gold", "Answer", "Times"], lines, texts=3)
    if run.difference:
        yield _by_field(run, ["Against run 1 (95% interval)", ""], _difference)
    if run.thresholds:
        yield from _thresholds(run)


def _accuracy(scores: Scores) -> list[str]:
    shares = map(display.share, (scores.stated, scores.all_null, scores.commonest))
    return [display.share(scores.accuracy), display.interval(scores.interval), *shares]


def _errors(scores: Scores) -> list[str]:
    value = display.literal(scores.commonest_value, 16) if isinstance(scores, FieldScores) else ""
    return [*(f"{getattr(scores, name):,}" for name in ("cells", *ERROR_KINDS)), value]


def _difference(scores: Scores) -> list[str]:
    return [display.difference(scores.difference), display.verdict(scores.difference)]


def _confusions(name: str, field: FieldScores) -> Iterator[list[str]]:
    for each in [each for each in field.confusions if each.gold != each.answer][:_CONFUSIONS_SHOWN]:
        yield [name, display.literal(each.gold, 60), display.literal(each.answer, 60), f"{each.count:,}"]
        name = ""


def _thresholds(run: Evaluation) -> Iterator[RenderableType]:
    assert run.thresholds
    rows = [
        [name, display.threshold(run.thresholds, name), *_unmarked(run.fields[name])] for name in run.fields
    ]
    titles = ["Field", "Threshold", "Unmarked", "Right", "95% interval"]
    yield _table(titles, rows, ["All fields", "", *_unmarked(run)], texts=2)
    yield _text(run.thresholds.guarantee)


def _unmarked(scores: Scores) -> list[str]:
    kept = scores.unmarked
    assert kept
    return [
        *map(display.share, (kept.share, kept.accuracy)),
        display.interval(kept.interval) if kept.cells else "-",
    ]


def _runs(runs: Sequence[Evaluation]) -> Table:
    rows = [
        [
            f"{number}. {run.name}",
            display.share(run.accuracy),
            *_difference(run),
            display.duration(run.seconds),
        ]
        for number, run in enumerate(runs, 1)
    ]
    return _table(["Run", "Accuracy", "Against run 1\n(95% interval)", "", "Time"], rows)


def _by_field(run: Evaluation, titles: list[str], cells: Callable[[Scores], list[str]]) -> Table:
    rows = [[name, *cells(field)] for name, field in run.fields.items()]
    return _table(["Field", *titles], rows, ["All fields", *cells(run)])


def _table(titles: list[str], rows: list[list[str]], total: Sequence[str] = (), texts: int = 1) -> Table:
    """The first `texts` columns hold text, which wraps. The others hold numbers."""
    table = Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True, padding=(0, 1, 0, 0)
    )
    for number, title in enumerate(titles):
        is_text = number < texts
        table.add_column(title, justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
    for row in rows:
        table.add_row(
            *(_text(cell, _STYLES.get(cell, "") if n >= texts else "") for n, cell in enumerate(row))
        )
    if total:
        table.add_row(*(_text(cell, _STYLES.get(cell, "")) for cell in total), style="bold")
    return table


def _text(text: str, style: str = "") -> Text:
    """Rich reads no markup in a `Text`."""
    return Text(escaped(" ".join(text.splitlines())), style)
