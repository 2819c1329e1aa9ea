"""Time each scenario on Handrail and its peers, in turns, with the same prompt ids, threads and limit."""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.chart import bar_chart
from benchmarks.engines import llama_build
from benchmarks.engines.protocol import Question, Reply, Task
from benchmarks.environments import environment
from benchmarks.scenarios import ENGINES, Scenario, scenarios
from benchmarks.scores import field_accuracy
from benchmarks.workload import MAX_TOKENS, is_valid, read_calls, setup
from handrail.api.loading import load_prompter
from handrail.backends.resources import usable_threads


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    replies: list[Reply]


def run(name: str, scenario: Scenario, threads: int, folder: Path, ours: Run | None) -> Run:
    """In a new process, with an empty cache. The floor reads the answers of `ours` as prompt."""
    engine, prompter = ENGINES[name], load_prompter(scenario.model)
    answers = iter([reply.text for reply in ours.replies] if ours and name == "floor" else [])
    calls = [
        [
            Question(ids + prompter.tokenizer.spell(next(answers, "").encode()), question["schema"])
            for ids, question in zip(call.prompt_ids(prompter), call.questions, strict=True)
        ]
        for call in scenario.calls
    ]
    reads_gguf = engine.module in ("llama_server", "openvino") or "llamacpp" in engine.setting
    gguf = str(llama_build.gguf(folder, scenario.model, engine.quantisation)) if reads_gguf else ""
    task = Task(
        scenario.model, engine.setting, threads, MAX_TOKENS, calls, scenario.together, str(folder), gguf
    )
    python = environment(*engine.requirements) / "python" if engine.requirements else sys.executable
    command = [str(python), "-m", f"benchmarks.engines.{engine.module}"]
    printed = subprocess.check_output(
        command, input=json.dumps(asdict(task)), text=True, cwd=Path(__file__).parents[1]
    )
    told = json.loads(printed.splitlines()[-1])
    return Run(told["seconds"], told["peak_bytes"], [Reply(**reply) for reply in told["replies"]])


def table(runs: dict[str, list[Run]], scenario: Scenario) -> str:
    """A ratio is the median over rounds, each against the first engine's time in the same round."""
    questions = [question for call in scenario.calls for question in call.questions]
    lines = [
        "| Engine | Seconds | Ratio | Valid | Valid a second "
        "| Prompt tokens | Output tokens | Accuracy | Peak MiB |"
    ]
    lines.append("|-" * 9 + "|")
    for name, each in runs.items():
        seconds, replies = statistics.median(run.seconds for run in each), each[0].replies
        ratios = [
            run.seconds / ours.seconds for run, ours in zip(each, next(iter(runs.values())), strict=False)
        ]
        cells = [name, _spread([run.seconds for run in each], 1), _spread(ratios, 2), *[""] * 5]
        if replies:
            texts, read = (
                [reply.text for reply in replies],
                [reply.computed_prompt_tokens for reply in replies],
            )
            valid = sum(
                q["schema"] is None or is_valid(text, q["schema"])
                for q, text in zip(questions, texts, strict=True)
            )
            accuracy = field_accuracy(questions, texts)
            cells[3:] = [
                f"{valid} of {len(texts)}",
                f"{valid / seconds:.2f}",
                "" if None in read else str(sum(filter(None, read))),
                str(sum(reply.output_tokens for reply in replies)),
                "" if accuracy is None else f"{accuracy:.2f}",
            ]
        lines.append(f"| {' | '.join(cells)} | {max(run.peak_bytes for run in each) >> 20} |")
    return "\n".join(lines)


def _spread(values: list[float], digits: int) -> str:
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, statistics.median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--model", help="In place of each scenario's own")
    parser.add_argument("--threads", type=int, default=usable_threads())
    parser.add_argument("--scenarios", nargs="+", help="By default, all")
    parser.add_argument("--engines", nargs="*", choices=ENGINES, help="In place of each scenario's own peers")
    parser.add_argument("--llama-folder", type=Path, default=user_cache_path("handrail-benchmarks"))
    parser.add_argument("--chart", type=Path, help="An SVG file for the first scenario")
    args = parser.parse_args()

    known = scenarios(read_calls(args.calls, max(4, args.count)), args.count)
    print(f"{args.threads} threads of {setup()}")
    for number, title in enumerate(args.scenarios or known):
        scenario = replace(known[title], model=args.model or known[title].model)
        names = scenario.engines if args.engines is None else [scenario.engines[0], *args.engines]
        runs: dict[str, list[Run]] = {name: [] for name in names}
        for _ in range(args.rounds):
            for name, each in runs.items():
                ours = runs["handrail"][-1] if runs.get("handrail") else None
                each.append(run(name, scenario, args.threads, args.llama_folder.absolute(), ours))
                print(f"{title}, {name}: {each[-1].seconds:.1f} s", file=sys.stderr)
        print(
            f"\n{title}: {len(scenario.calls)} calls on {scenario.model}\n\n{table(runs, scenario)}",
            flush=True,
        )
        if args.chart and not number:
            seconds = {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}
            args.chart.write_text(
                bar_chart(f"Seconds for {len(scenario.calls)} calls; less is better", seconds)
            )


if __name__ == "__main__":
    main()
