"""The call workload: records of {id, transcript, questions: [{id, prompt, schema}]}, one a line."""

import itertools
import json
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonschema

import handrail
from handrail.backends.config import LoadConfig
from handrail.backends.native.library import choose_instruction_set
from handrail.backends.protocol import Backend
from handrail.backends.registry import loader_for
from handrail.text.prompts import Prompter, about

SYSTEM = "You analyse support calls."
MAX_TOKENS = 128
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True)
class Call:
    transcript: str
    questions: list[dict[str, Any]]

    def prompt_ids(self, prompter: Prompter) -> list[list[int]]:
        return [prompter.ids(about(self.transcript, q["prompt"]), SYSTEM) for q in self.questions]

    def answer(self, model: handrail.Model, budgets: list[int] | None = None) -> list[handrail.Result[Any]]:
        limits = zip(self.questions, budgets or itertools.repeat(MAX_TOKENS), strict=False)
        asks = [handrail.Ask(q["prompt"], q["schema"], id=q["id"], max_tokens=limit) for q, limit in limits]
        return model.context(self.transcript, system=SYSTEM).ask_all(asks)


def read_calls(path: Path, count: int | None) -> list[Call]:
    with path.open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in itertools.islice(lines, count)]
    return [Call(record["transcript"], record["questions"]) for record in records]


def bare_backend(model: str, **options: Any) -> Backend:
    """With no engine around it. The options are those of `load`."""
    config = LoadConfig.of(options)
    return loader_for(model, config, lambda *_: None).load(config.kv_cache, config.context_tokens)


def setup() -> str:
    return f"{processor()}, our kernels on {choose_instruction_set()}"


def is_valid(text: str, schema: Any) -> bool:
    """By the `jsonschema` package, which Handrail itself does not use."""
    try:
        jsonschema.validate(json.loads(text), schema)
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def shared_length(prompts: list[list[int]]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda ids: len(set(ids)) == 1, zip(*prompts, strict=False)))


def distinct_tokens(prompts: list[list[int]]) -> int:
    """The nodes in the trie of these prompts."""
    ordered = [[], *sorted(prompts)]
    return sum(len(b) - shared_length([a, b]) for a, b in itertools.pairwise(ordered))


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = [
        f
        for f in ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8")
        if f in facts.get("flags", "").split()
    ]
    return " ".join([facts.get("model name", platform.machine()), *flags])


def smallest_budget(model: handrail.Model, constraint: Any) -> int:
    try:
        model.ask("Go.", constraint, max_tokens=1)
    except handrail.BudgetError as error:
        return error.needed_tokens
    return 1
