"""Accuracy after `tune` by the number of labelled records, and what thresholds then leave unmarked.

python -m benchmarks.tuning FOLDER --keep DIR, where FOLDER has JOB-train.jsonl and JOB-eval.jsonl.
"""

import argparse
import json
from pathlib import Path
from time import perf_counter
from typing import Any

import handrail
from benchmarks.chart import line_chart

PRECISION = 0.95


def measure(job: str, count: int, arguments: argparse.Namespace) -> dict[str, Any]:
    """Thresholds come from the last training records, unless the adapter has seen any of those."""
    train, test = (arguments.folder / f"{job}-{part}.jsonl" for part in ("train", "eval"))
    options: dict[str, Any] = {"model": arguments.model, "system": arguments.system}
    adapter, started = arguments.keep / f"{job}-{count}", perf_counter()
    if count:
        tuned = handrail.tune(train, output=adapter, limit=count, **options)
        options["adapter"] = tuned.adapter
    minutes = (perf_counter() - started) / 60
    options["output"] = arguments.keep / "answers"
    scores = handrail.evaluate(test, **options)
    row = {"job": job, "records": count, "minutes": minutes, "unmarked": None}
    row |= {name: getattr(scores, name) for name in ("accuracy", "interval", "stated", "all_null", "seconds")}
    unseen = [json.loads(line) for line in train.read_text().splitlines()[count:]]
    if count == arguments.calibrate_at and len(unseen) >= arguments.labels:
        found = handrail.evaluate(unseen[-arguments.labels :], precision=PRECISION, **options)
        tried = handrail.evaluate(test, thresholds=found.thresholds, **options)
        row["unmarked"] = tried.to_json()["unmarked"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="For adapters and finished measurements.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--system", default="You analyse support calls.")
    parser.add_argument("--counts", type=int, nargs="+", default=[0, 25, 50, 200, 1000])
    parser.add_argument("--calibrate-at", type=int, default=200, help="The count that gets thresholds.")
    parser.add_argument("--labels", type=int, default=200, help="Other records, to find them on.")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    jobs = sorted(path.name.removesuffix("-train.jsonl") for path in arguments.folder.glob("*-train.jsonl"))
    lines: dict[str, dict[int, float]] = {}
    for count in arguments.counts:
        for job in jobs:
            if not (kept := arguments.keep / f"{job}-{count}.json").exists():
                kept.write_text(json.dumps(measure(job, count, arguments)))
            print(text := kept.read_text(), flush=True)
            lines.setdefault(job, {})[count] = json.loads(text)["accuracy"]
    if arguments.chart:
        arguments.chart.write_text(line_chart("Field accuracy by labelled records", lines))


if __name__ == "__main__":
    main()
