"""Real schemas: which of them judge their instances rightly, and what is generated for them."""

import argparse
import gzip
import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema
import llguidance

import handrail
from benchmarks.workload import smallest_budget
from handrail.constraints.compiler import compiled_of

LARGE_BUDGET = 2000
#: Or refusing every schema would pass.
LEAST_PASS_RATE = 0.9


def records(path: Path, every: int) -> Iterator[Any]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        yield from (json.loads(line) for n, line in enumerate(lines) if n % every == 0)


def coverage(path: Path, every: int) -> bool:
    counts, ours, theirs = Counter[str](), [], []
    tokenizer = llguidance.LLTokenizer("byte")
    for record in records(path, every):
        started = time.perf_counter()
        llguidance.LLMatcher(
            tokenizer, json.dumps({"grammars": [{"json_schema": record["schema"]}]}), log_level=0
        )
        theirs.append(time.perf_counter() - started)
        started = time.perf_counter()
        try:
            constraint = handrail.compile(record["schema"])
        except handrail.ConstraintError as error:
            nothing_valid = record["tests"] and not any(test["valid"] for test in record["tests"])
            verdict, detail = (
                "pass" if nothing_valid and "unsatisfiable" in str(error) else "refused",
                str(error),
            )
        else:
            ours.append(time.perf_counter() - started)
            texts = [
                (json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in record["tests"]
            ]
            wrong = sorted((valid, text) for text, valid in texts if constraint.accepts(text) != valid)
            verdict = (
                "pass"
                if not wrong
                else "rejects a valid instance"
                if wrong[0][0]
                else "accepts an invalid one"
            )
            data = wrong[0][1].encode() if wrong else b""
            at = compiled_of(constraint).replay(data)[0]
            detail = f"{data[max(0, at - 50) : at]!r} then {data[at : at + 30]!r}"
        counts[verdict] += 1
        if verdict != "pass":
            print(f"{record['id']}: {verdict}: {detail}", file=sys.stderr)
    median, base = statistics.median(ours), statistics.median(theirs)
    print(f"{path.name}: {dict(counts)}")
    print(f"  median: {median * 1e3:.1f} ms, {median / base:.1f} x llguidance; slowest {max(ours):.2f} s")
    return not counts["accepts an invalid one"] and counts["pass"] >= LEAST_PASS_RATE * counts.total()


def objection(text: str, schema: Any) -> str | None:
    """By the `jsonschema` package, with formats asserted and with `multipleOf` in exact decimals."""

    def multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[jsonschema.ValidationError]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    if isinstance(schema, dict) and "$schema" not in schema and not draft(draft.META_SCHEMA).is_valid(schema):
        draft = jsonschema.Draft4Validator
    exact = jsonschema.validators.extend(draft, {"multipleOf": multiple_of})  # type: ignore[no-untyped-call]
    error = next(exact(schema, format_checker=draft.FORMAT_CHECKER).iter_errors(json.loads(text)), None)
    return error and f"{error.json_path}: {error.message[:200]}"


def generation(path: Path, every: int) -> bool:
    counts = Counter[str]()
    with handrail.load("test:random") as model:
        for record in records(path, every):
            try:
                constraint = handrail.compile(record["schema"])
            except handrail.ConstraintError:
                continue
            least = smallest_budget(model, constraint)
            budgets = (least, 2 * least, max(least, LARGE_BUDGET))
            started = time.perf_counter()
            results = model.ask_all(
                handrail.Ask(f"{record['id']} {n}", constraint, max_tokens=n) for n in budgets
            )
            for budget, result in zip(budgets, results, strict=True):
                try:
                    fault = result.error or objection(result.text, record["schema"])
                except re.error:
                    counts["with a pattern that the validator cannot read"] += 1
                    continue
                counts["valid" if not fault else "explicit error" if result.error else "invalid"] += 1
                if fault:
                    print(f"{record['id']} at {budget}: {fault}", file=sys.stderr)
            if (seconds := time.perf_counter() - started) > 3:
                print(f"{record['id']} took {seconds:.0f} s", file=sys.stderr)
    print(f"{path.name}, generated at three budgets: {dict(counts)}")
    # An answer that breaks its schema is reported as an error, so errors fail too.
    return counts["valid"] > 0 and not (counts["invalid"] or counts["explicit error"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help="gzipped lines of {id, schema, tests: [{valid, data}]}"
    )
    parser.add_argument(
        "--generate", action="store_true", help="generate with test:random, in place of coverage"
    )
    parser.add_argument("--every", type=int, default=1, help="take only every nth schema")
    args = parser.parse_args()
    sound = [(generation if args.generate else coverage)(path, args.every) for path in args.files]
    sys.exit(not all(sound))


if __name__ == "__main__":
    main()
