"""An engine gets a `Task` on standard input, and prints what it wrote. This needs no other package."""

import itertools
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Question:
    ids: list[int]
    #: None for free text, which runs to the limit.
    schema: Any


@dataclass(frozen=True)
class Task:
    model: str
    setting: str
    threads: int
    max_tokens: int
    #: The questions of a call share their start.
    calls: list[list[Question]]
    #: Whether all calls may be worked on at once.
    together: bool
    #: llama.cpp's folder, and the GGUF in it.
    folder: str
    gguf: str

    @classmethod
    def read(cls) -> "Task":
        given = json.load(sys.stdin)
        return cls(**given | {"calls": [[Question(**each) for each in call] for call in given["calls"]]})


@dataclass(frozen=True)
class Reply:
    text: str
    #: None if the engine does not say.
    computed_prompt_tokens: int | None
    output_tokens: int


def report(answer: Callable[[], list[Reply]], peak_bytes: Callable[[], int] | None = None) -> None:
    """Call it once the engine is loaded and warm."""
    started = time.perf_counter()
    replies = answer()
    seconds = time.perf_counter() - started
    peak = peak_bytes() if peak_bytes else high_water_bytes("self")
    print("\n" + json.dumps({"seconds": seconds, "peak_bytes": peak, "replies": list(map(asdict, replies))}))


def high_water_bytes(process: int | str) -> int:
    """Not by `getrusage`, which starts from the parent's figure."""
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def shared_start(call: list[Question]) -> list[int]:
    """It leaves each question a token of its own."""
    columns = zip(*(question.ids[:-1] for question in call), strict=False)
    return [ids[0] for ids in itertools.takewhile(lambda ids: len(set(ids)) == 1, columns)]
