"""The share of a single stream that goes to sampling, and how near its log-probabilities are to float32."""

import argparse
import time
from typing import Any
from unittest.mock import patch

import numpy as np

import handrail
from benchmarks.workload import MODEL
from handrail.backends.native.backend import NativeBackend

PROMPT = "Write a long story about a lighthouse."
OPTIONS: dict[str, Any] = {
    "temperature": 1,
    "top_p": 0.95,
    "logit_bias": {"sea": 2, "storm": -100, 30: -1},
    "logprobs": 5,
    "max_tokens": 256,
    "min_tokens": 256,
}


def share_outside_passes(model: handrail.Model, seed: int) -> tuple[float, handrail.Result[str]]:
    """All the wall-clock time that is not a forward pass: planning and streaming are in it too."""
    forward, inside = NativeBackend.forward, 0.0

    def timed(*arguments: Any) -> Any:
        nonlocal inside
        started = time.perf_counter()
        logits = forward(*arguments)
        inside += time.perf_counter() - started
        return logits

    with patch.object(NativeBackend, "forward", timed):
        started = time.perf_counter()
        with model.stream(PROMPT, seed=seed, **OPTIONS) as stream:
            list(stream)
        return 1 - inside / (time.perf_counter() - started), stream.result()


def errors(name: str, prompt: list[int], results: list[handrail.Result[str]]) -> list[float]:
    import torch
    import transformers

    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    found = []
    for result in results:
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + result.token_ids])).logits[0, len(prompt) - 1 :]
        for row, token in zip(logits.log_softmax(1).numpy(), result.tokens, strict=False):
            found += [abs(row[token.id] - token.logprob), *(abs(row[t.id] - t.logprob) for t in token.top)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--quantize", default="int8")
    parser.add_argument("--streams", type=int, default=5)
    args = parser.parse_args()
    with handrail.load(args.model, quantize=args.quantize) as model:
        prompt = [
            token.id for token in model.ask(PROMPT, max_tokens=0, prompt_logprobs=0).prompt_logprobs or ()
        ]
        shares, results = zip(
            *(share_outside_passes(model, seed) for seed in range(args.streams)), strict=True
        )
    print(f"outside forward passes: {np.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})")
    found = errors(args.model, prompt, list(results))
    print(
        f"log-probabilities against transformers: mean error {np.mean(found):.2g}, "
        f"99th percentile {np.quantile(found, 0.99):.2g}, worst {max(found):.2g}"
    )


if __name__ == "__main__":
    main()
