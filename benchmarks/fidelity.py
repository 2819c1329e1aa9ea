"""KL divergence from `transformers` in float32 on the call prompts, and the time, for each setting."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import handrail
from benchmarks.workload import MODEL, Call, processor, read_calls, shared_length
from handrail.api.loading import load_prompter
from handrail.backends.onnx.backend import OnnxLoader
from handrail.backends.protocol import Backend, ForwardBatch
from handrail.backends.resources import usable_threads
from handrail.models.source import ModelSource
from handrail.types import DEFAULT_CONTEXT_TOKENS, Floats

SETTINGS = ["int8/f32", "int8/f16", "int8/q8", "int8/q4", "int4/f32", "none/f32"]


def reference_logits(model: Any, prompts: list[list[int]]) -> Iterator[Floats]:
    """For the shared start, then for the rest of each prompt."""
    shared = shared_length(prompts)
    with torch.inference_mode():
        start = model(torch.tensor([prompts[0][:shared]]), use_cache=True)
        yield start.logits[0].numpy()
        for prompt in prompts:
            rest = model(torch.tensor([prompt[shared:]]), past_key_values=start.past_key_values)
            start.past_key_values.crop(shared - len(prompt))
            yield rest.logits[0].numpy()


def our_logits(backend: Backend, prompts: list[list[int]]) -> Iterator[Floats]:
    shared, held = shared_length(prompts), 0
    for tokens, first in [(prompts[0][:shared], 0), *((prompt, shared) for prompt in prompts)]:
        rows, parent = [], first - 1
        for start in range(first, len(tokens), backend.limits.max_num_batched_tokens):
            batch = ForwardBatch()
            for position in range(start, min(start + backend.limits.max_num_batched_tokens, len(tokens))):
                batch.add(held, parent, tokens[position], position, logits=True)
                parent, held = held, held + 1
            rows.append(backend.forward(batch))
        yield np.concatenate(rows)
    backend.drop(range(held))


def divergence(reference: Floats, ours: Floats) -> Floats:
    p, q = (torch.tensor(x, dtype=torch.float64).log_softmax(-1) for x in (reference, ours))
    by_position: Floats = (p.exp() * (p - q)).sum(-1).numpy()
    return by_position


def seconds_for(model: str, setting: str, calls: list[Call]) -> float:
    options: Any = dict(zip(("quantize", "kv_cache"), setting.split("/"), strict=True))
    with handrail.load(model, **options) as loaded:
        started = time.perf_counter()
        for call in calls:
            call.answer(loaded)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--timed-count", type=int, default=3)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    args = parser.parse_args()

    calls, prompter = read_calls(args.calls, args.count), load_prompter(args.model)
    prompts = [call.prompt_ids(prompter) for call in calls]
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    references = [list(reference_logits(model, each)) for each in prompts]  # About 250 MB a call.
    del model
    print(f"{args.model}, {len(calls)} calls, {processor()}\n")
    print("| quantize | kv_cache | KL, all positions | KL, first answer token | Time |\n|-|-|-|-|-|")
    baseline = None
    for setting in args.settings:
        quantize, kv_cache = setting.split("/")
        loader = OnnxLoader(ModelSource(args.model), quantize, usable_threads(), lambda *_: None)
        backend = loader.load(kv_cache, DEFAULT_CONTEXT_TOKENS)
        everywhere, at_ends = [], []
        for each, expected in zip(prompts, references, strict=True):
            parts = [divergence(*pair) for pair in zip(expected, our_logits(backend, each), strict=True)]
            everywhere += parts
            at_ends += [part[-1] for part in parts[1:]]
        backend.close()
        seconds = seconds_for(args.model, setting, calls[: args.timed_count])
        baseline = baseline or seconds
        print(
            f"| {quantize} | {kv_cache} | {np.concatenate(everywhere).mean():.4f} | {np.mean(at_ends):.4f} "
            f"| {seconds / baseline:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
