"""Training's speed against plain PEFT, and its memory: python -m benchmarks.tuning_cost TRAIN.jsonl"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import peft
import torch

from handrail.api.loading import load_prompter
from handrail.backends.config import LoadConfig
from handrail.tuning.examples import Encoder
from handrail.tuning.recipe import Recipe
from handrail.tuning.trainer import Trainer, load_base
from handrail.wire.questions import parse_questions

MIN_SPEEDUP = 2
#: Of peak memory, with ten times the records.
MAX_GROWTH = 1.1
_WARMUP_RECORDS, _IGNORED = 2, -100

#: A question's ids, and which of them are learnt.
Rows = list[tuple[list[int], list[bool]]]


def plain_peft(name: str, recipe: Recipe) -> Callable[[Rows, int], None]:
    """A record's step, with the same dtype, LoRA and optimiser, in padded batches of so many rows."""
    lora = peft.LoraConfig(r=recipe.rank, lora_alpha=recipe.rank, target_modules="all-linear")
    model: Any = peft.get_peft_model(load_base(name, LoadConfig()), lora).train()
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, recipe.learning_rate, weight_decay=0, fused=True)

    def padded(rows: list[list[int]], padding: int) -> Any:
        width = max(map(len, rows))
        return torch.tensor([row + [padding] * (width - len(row)) for row in rows], device=model.device)

    def step(rows: Rows, batch_size: int) -> None:
        for batch in (rows[at : at + batch_size] for at in range(0, len(rows), batch_size)):
            labels = [[n if learnt else _IGNORED for n, learnt in zip(*row, strict=True)] for row in batch]
            model(
                input_ids=padded([ids for ids, _ in batch], 0),
                attention_mask=padded([[1] * len(ids) for ids, _ in batch], 0),
                labels=padded(labels, _IGNORED),
                use_cache=False,
            ).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def speedup(records: list[dict[str, Any]], name: str) -> float:
    """All ways take each record in turn, so that a change in the machine's speed is shared."""
    recipe, encoder = Recipe(), Encoder(load_prompter(name), 8192)
    ours, theirs = Trainer(load_base(name, LoadConfig()), recipe), plain_peft(name, recipe)
    seconds, tokens = dict[str, float](), Counter[str]()
    for number, record in enumerate(records):
        text, questions = record["transcript"], parse_questions(record["questions"], {})
        trees, rows = list(encoder.examples(text, questions)), list(encoder.sequences(text, questions))
        marks = [perf_counter()]
        for tree in trees:
            ours.step(tree, recipe.learning_rate)
        marks.append(perf_counter())
        for batch_size in (len(rows), 1):
            theirs(rows, batch_size)
            marks.append(perf_counter())
        if number >= _WARMUP_RECORDS:
            tokens.update(
                trees=sum(len(each.tokens) for each in trees), rows=sum(len(ids) for ids, _ in rows)
            )
            for place, way in enumerate(["handrail", "PEFT, a record a batch", "PEFT, a row a batch"]):
                seconds[way] = seconds.get(way, 0) + marks[place + 1] - marks[place]
    timed = len(records) - _WARMUP_RECORDS
    print(f"On {ours.description}. Tokens a record: { ({way: n // timed for way, n in tokens.items()}) }")
    for way, total in seconds.items():
        print(f"{way}: {total / timed:.2f} s a record ({total / seconds['handrail']:.2f}x)")
    own = seconds.pop("handrail")
    return min(seconds.values()) / own


def peak_mebibytes(records: list[dict[str, Any]], count: int, name: str) -> float:
    """Of the whole command. The records repeat, so that the longest is the same at any count."""
    with tempfile.TemporaryDirectory() as folder:
        lines = (json.dumps(records[n % len(records)] | {"id": n}) + "\n" for n in range(count))
        (path := Path(folder, "in.jsonl")).write_text("".join(lines))
        arguments = ["tune", str(path), "-m", name, "-o", f"{folder}/out", "--epochs", "1", "--hold-out", "0"]
        process = subprocess.Popen([sys.executable, "-m", "handrail", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The training failed.")
    return usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--records", type=int, default=20)
    arguments = parser.parse_args()
    lines = arguments.train.read_text().splitlines()[: arguments.records + _WARMUP_RECORDS]
    records, counts = list(map(json.loads, lines)), (len(lines), 10 * len(lines))
    # Memory comes first, because a child's peak starts from its parent's size.
    few, many = (peak_mebibytes(records, count, arguments.model) for count in counts)
    print(f"Peak memory: {few:.0f} MiB with {counts[0]} records, and {many:.0f} MiB with {counts[1]}")
    if speedup(records, arguments.model) < MIN_SPEEDUP or many > MAX_GROWTH * few:
        sys.exit(f"Wanted: {MIN_SPEEDUP} times the speed, and at most {MAX_GROWTH} times the memory.")


if __name__ == "__main__":
    main()
