"""Accuracy after `tune` by the number of labelled records, and what thresholds then leave unmarked.

python -m benchmarks.tuning FOLDER --keep DIR, where FOLDER has JOB-train.jsonl and JOB-eval.jsonl.
"""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import handrail
from benchmarks.chart import line_chart

PRECISION = 0.95


@dataclass(frozen=True)
class Job:
    name: str
    train: Path
    test: Path
    keep: Path
    options: dict[str, Any]

    def accuracy(self, count: int) -> dict[str, Any]:
        """After tuning on the first `count` records. The minutes are those of the whole command."""
        started = perf_counter()
        if adapter := self._adapter(count):
            handrail.tune(self.train, output=adapter, limit=count, **self.options)
        minutes = (perf_counter() - started) / 60
        scores = self._evaluate(self.test, count)
        shown = ("accuracy", "interval", "stated", "all_null", "seconds")
        return {"minutes": minutes, **{name: getattr(scores, name) for name in shown}}

    def unmarked(self, count: int, labels: int) -> dict[str, Any]:
        """Thresholds are found on the last training records, and tried on the test records."""
        unseen = [json.loads(line) for line in self.train.read_text().splitlines()[count:]]
        if len(unseen) < labels:
            sys.exit(f"{self.train} has only {len(unseen)} records that the adapter has not seen.")
        found = self._evaluate(unseen[-labels:], count, precision=PRECISION).thresholds
        return dict(self._evaluate(self.test, count, thresholds=found).to_json()["unmarked"])

    def kept(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The whole run takes an hour, so no finished measurement is repeated."""
        if not (path := self.keep / f"{self.name}-{name}.json").exists():
            path.write_text(json.dumps(measure()))
        print(path.stem, path.read_text(), flush=True)
        return dict(json.loads(path.read_text()))

    def _adapter(self, count: int) -> Path | None:
        return self.keep / f"{self.name}-{count}" if count else None

    def _evaluate(self, records: Any, count: int, **more: Any) -> handrail.Evaluation:
        options: dict[str, Any] = self.options | more | {"adapter": self._adapter(count)}
        return handrail.evaluate(records, output=self.keep / "answers", **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="For adapters and finished measurements.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--system", default="You analyse support calls.")
    parser.add_argument("--counts", type=int, nargs="+", default=[0, 25, 50, 200, 1000])
    parser.add_argument("--calibrate-at", type=int, default=200, help="The count that gets thresholds.")
    parser.add_argument("--labels", type=int, nargs="*", default=[200, 800], help="To find them on.")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    options, lines = {"model": arguments.model, "system": arguments.system}, dict[str, dict[int, float]]()
    for train in sorted(arguments.folder.glob("*-train.jsonl")):
        name = train.name.removesuffix("-train.jsonl")
        job = Job(name, train, train.with_name(f"{name}-eval.jsonl"), arguments.keep, options)
        for count in arguments.counts:
            lines.setdefault(name, {})[count] = job.kept(str(count), partial(job.accuracy, count))["accuracy"]
            for labels in arguments.labels if count == arguments.calibrate_at else ():
                job.kept(f"{count}-thresholds-from-{labels}", partial(job.unmarked, count, labels))
    if arguments.chart:
        arguments.chart.write_text(line_chart("Field accuracy by labelled records", lines))


if __name__ == "__main__":
    main()
