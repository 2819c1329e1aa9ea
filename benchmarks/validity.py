"""Count the valid answers on the call workload, and check that shared text was read once."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import handrail
from benchmarks.workload import (
    MAX_TOKENS,
    SMALL_MODEL,
    distinct_tokens,
    is_valid,
    read_calls,
    smallest_budget,
)
from handrail.api.loading import load_prompter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--model", default=SMALL_MODEL)
    args = parser.parse_args()

    prompter, counts = load_prompter(args.model), Counter[str]()
    with handrail.load(args.model) as model:
        for call in read_calls(args.calls, args.count):
            results = call.answer(model)
            computed = sum(
                r.usage.prompt_tokens - r.usage.cached_tokens + r.usage.recomputed_tokens for r in results
            )
            allowed = distinct_tokens(call.prompt_ids(prompter)) + len(results)
            counts.update({"prompt tokens computed": computed, "prompt tokens allowed": allowed})
            counts["calls over their allowance"] += computed > allowed
            least = [smallest_budget(model, question["schema"]) for question in call.questions]
            for name, answers in (
                (f"{MAX_TOKENS} tokens", results),
                ("the smallest budget", call.answer(model, least)),
            ):
                for question, result in zip(call.questions, answers, strict=True):
                    valid = not result.error and is_valid(result.text, question["schema"])
                    counts.update({f"valid at {name}": valid, f"shortened at {name}": bool(result.shortened)})
                    counts["invalid"] += not valid
    for name, count in counts.items():
        print(f"{name}: {count}")
    sys.exit(bool(counts["invalid"] or counts["calls over their allowance"]))


if __name__ == "__main__":
    main()
