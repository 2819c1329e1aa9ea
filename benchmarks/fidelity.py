"""KL divergence from `transformers` in float32 on the call prompts, for each setting."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from transformers import AutoModelForCausalLM

from benchmarks.engines import llama_build
from benchmarks.workload import MODEL, bare_backend, read_calls, setup, shared_length
from handrail.api.loading import load_prompter, prepare
from handrail.backends.protocol import Backend, ForwardBatch
from handrail.types import Floats

#: Backend, weights and KV cache. For llama.cpp, the weights are a GGUF file's quantisation.
SETTINGS = [
    *(f"native/{each}" for each in ("int8/f16", "int8/q8", "int8/q4", "int4/f16", "none/f32")),
    *(f"onnx/{each}" for each in ("int8/f32", "int8/q4", "int4/f32")),
    *(f"llamacpp/{each}" for each in ("Q8_0/f16", "Q8_0/q4", "Q4_0/f16", "IQ4_XS/f16", "Q4_K_M/f16")),
]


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
    p, q = (torch.tensor(x).log_softmax(-1) for x in (reference, ours))
    by_position: Floats = (p.exp() * (p - q)).sum(-1).numpy()
    return by_position


def open_setting(model: str, setting: str, llama_folder: Path) -> tuple[Backend, int]:
    """With the size of its weights on disk."""
    name, weights, kv_cache = setting.split("/")
    options: Any = {"backend": name, "kv_cache": kv_cache, "context_tokens": 4096}
    if name == "llamacpp":
        file = llama_build.gguf(llama_folder, model, weights)
        return bare_backend(str(file), **options), file.stat().st_size
    options["quantize"] = weights
    file = Path(prepare(model, **options) or "", "tensors.bin")
    return bare_backend(model, **options), file.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, metavar="BACKEND/WEIGHTS/KV_CACHE")
    parser.add_argument("--llama-folder", type=Path, default=user_cache_path("handrail-benchmarks"))
    args = parser.parse_args()

    calls, prompter = read_calls(args.calls, args.count), load_prompter(args.model)
    prompts = [call.prompt_ids(prompter) for call in calls]
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    references = [list(reference_logits(model, each)) for each in prompts]  # About 250 MB a call.
    del model
    print(f"{args.model}, {len(calls)} calls, {setup()}\n")
    print("| Backend | Weights | `kv_cache` | MiB on disk | KL, all positions | KL, last position |")
    print("|-" * 6 + "|")
    for setting in args.settings:
        backend, size = open_setting(args.model, setting, args.llama_folder.absolute())
        everywhere, at_ends = [], []
        for each, expected in zip(prompts, references, strict=True):
            parts = [divergence(*pair) for pair in zip(expected, our_logits(backend, each), strict=True)]
            everywhere += parts
            at_ends += [part[-1] for part in parts[1:]]
        backend.close()
        means = (f"{mean:.4f}" for mean in (np.concatenate(everywhere).mean(), np.mean(at_ends)))
        print("|", " | ".join([*setting.split("/"), str(size >> 20), *means]), "|", flush=True)


if __name__ == "__main__":
    main()
