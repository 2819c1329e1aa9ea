"""The share of the call workload that is spent outside the kernels."""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import handrail
from benchmarks.workload import MODEL, read_calls
from handrail.api import input_processor
from handrail.backends.native.library import Kernels
from handrail.constraints.matcher import Matcher
from handrail.engine import loop
from handrail.engine.request import Request


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--model", default=MODEL)
    args = parser.parse_args()
    spent = Counter[str]()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            started = time.perf_counter_ns()
            try:
                return function(*arguments)
            finally:
                spent[name] += time.perf_counter_ns() - started

        return wrapper

    steps = [(input_processor, "guide_for"), (Request, "fast_forward"), (loop, "advance")]
    masks = [(Matcher, name) for name in ("__init__", "allows", "mask", "forced", "consume")]
    for name, places in (
        ("forward", [(Kernels, "run")]),
        ("steps", steps),
        ("masks", masks),
    ):
        for owner, attribute in places:
            patch.object(owner, attribute, timed(name, getattr(owner, attribute))).start()
    with handrail.load(args.model) as model:
        started = time.perf_counter_ns()
        for call in read_calls(args.calls, args.count):
            call.answer(model)
        total = time.perf_counter_ns() - started
    print(f"in the kernels: {spent['forward'] / total:.1%}")
    print(f"llguidance's masks: {spent['masks'] / total:.1%}")
    print(f"closing, guards and drawing: {(spent['steps'] - spent['masks']) / total:.1%}")


if __name__ == "__main__":
    main()
