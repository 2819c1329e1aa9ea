"""Time with ten times the questions, and peak memory with ten times the calls."""

import argparse
import sys
import time
from pathlib import Path

import handrail
from benchmarks.engines.protocol import high_water_bytes
from benchmarks.workload import MODEL, Call, read_calls

#: Of peak memory, with ten times the calls.
MAX_GROWTH = 1.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=3, help="Calls before memory is first read")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--backend")
    args = parser.parse_args()
    calls, peaks = read_calls(args.calls, 10 * args.count), []
    with handrail.load(args.model, backend=args.backend) as model:
        for number, call in enumerate(calls, 1):
            call.answer(model)
            if number in (args.count, len(calls)):
                peaks.append(high_water_bytes("self"))
                print(f"{number} calls: peak {peaks[-1] >> 20} MiB", flush=True)
    if peaks[-1] > MAX_GROWTH * peaks[0]:
        sys.exit(f"Peak memory grew by more than {MAX_GROWTH - 1:.0%}.")
    for copies in (1, 10):
        # Numbered, so that no copy is answered from the cache.
        questions = [q | {"prompt": f"{n}. {q['prompt']}"} for n in range(copies) for q in calls[0].questions]
        with handrail.load(args.model, backend=args.backend) as model:
            model.ask("Hello.", bool)
            started = time.perf_counter()
            ledgers = [result.usage for result in Call(calls[0].transcript, questions).answer(model)]
            seconds = time.perf_counter() - started
        tokens = sum(each.prompt_tokens - each.cached_tokens + each.output_tokens for each in ledgers)
        print(f"{len(questions)} questions: {tokens} tokens at {1000 * seconds / tokens:.2f} ms each")


if __name__ == "__main__":
    main()
