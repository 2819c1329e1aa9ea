"""Time the call workload on Handrail and on llama.cpp's server, in turns, one call at a time."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

import handrail
from benchmarks import llama_build, llama_server
from benchmarks.llama_server import SETTINGS, Reply
from benchmarks.workload import MODEL, Call, is_valid, processor, read_calls
from handrail.api.loading import load_prompter
from handrail.backends.resources import usable_threads


@dataclass(frozen=True)
class Run:
    seconds: float
    replies: list[Reply]


def run_handrail(model: str, threads: int, calls: list[Call]) -> Run:
    with handrail.load(model, threads=threads) as loaded:
        loaded.ask("Hello.", max_tokens=2)
        started = time.perf_counter()
        results = [result for call in calls for result in call.answer(loaded)]
        seconds = time.perf_counter() - started
    usages = [(r.text, r.usage) for r in results]
    return Run(
        seconds, [Reply(text, u.prompt_tokens - u.cached_tokens, u.output_tokens) for text, u in usages]
    )


def run_server(model: str, threads: int, calls: list[Call], folder: Path, setting: str) -> Run:
    prompter = load_prompter(model)
    prompts = [call.prompt_ids(prompter) for call in calls]
    program, gguf = llama_build.server(folder, threads), llama_build.gguf(folder, model)
    with llama_server.running(program, gguf, SETTINGS[setting], threads) as server:
        server.complete(prompter.ids("Hello."), n_predict=2)
        started = time.perf_counter()
        replies = [
            reply for call, ids in zip(calls, prompts, strict=True) for reply in server.answer(call, ids)
        ]
        return Run(time.perf_counter() - started, replies)


def report(runs: dict[str, list[Run]], calls: list[Call]) -> None:
    schemas = [question["schema"] for call in calls for question in call.questions]
    medians = {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}
    print(
        "| Engine | Seconds (range) | Ratio | Prompt tokens computed | Output tokens | Valid |\n|-|-|-|-|-|-|"
    )
    for name, each in runs.items():
        times, replies = [run.seconds for run in each], each[0].replies
        valid = sum(is_valid(reply.text, schema) for reply, schema in zip(replies, schemas, strict=True))
        print(
            f"| {name} | {medians[name]:.1f} ({min(times):.1f} to {max(times):.1f}) "
            f"| {medians[name] / medians['Handrail']:.2f} | {sum(r.computed_prompt_tokens for r in replies)} "
            f"| {sum(r.output_tokens for r in replies)} | {valid} of {len(schemas)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--threads", type=int, default=usable_threads())
    parser.add_argument("--settings", nargs="*", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--llama-folder", type=Path, default=user_cache_path("handrail-benchmarks"))
    args = parser.parse_args()

    calls = read_calls(args.calls, args.count)
    common = (args.model, args.threads, calls)
    engines: dict[str, Callable[[], Run]] = {"Handrail": partial(run_handrail, *common)}
    for setting in args.settings:
        engines[f"llama-server, {setting}"] = partial(run_server, *common, args.llama_folder, setting)
    runs: dict[str, list[Run]] = {name: [] for name in engines}
    for _ in range(args.rounds):
        for name, engine in engines.items():  # Each run starts anew, with an empty cache.
            runs[name].append(engine())
            print(f"{name}: {runs[name][-1].seconds:.1f} s", file=sys.stderr)
    print(f"{args.model}, {len(calls)} calls, {args.threads} threads of {processor()}\n")
    report(runs, calls)


if __name__ == "__main__":
    main()
