"""Seconds from starting a process to its first token, with all files in the page cache."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.engines import llama_build, llama_server
from benchmarks.workload import MODEL, processor
from handrail.api.loading import load_prompter
from handrail.backends.resources import usable_threads

_PROMPT = "Name a river."


def ours(model: str) -> float:
    command = [sys.executable, "-m", "handrail", "generate", "--model", model, "--max-tokens", "8", _PROMPT]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if not (process.stdout and process.stdout.read(1)):
            raise RuntimeError("handrail generate printed nothing")
        seconds = time.perf_counter() - started
        process.communicate()
    return seconds


def theirs(folder: Path, gguf: Path, ids: list[int]) -> float:
    started = time.perf_counter()
    with llama_server.running(folder, gguf, llama_server.Setting(1), usable_threads(), 2048) as server:
        server.complete(ids, n_predict=1)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-folder", type=Path, default=user_cache_path("handrail-benchmarks"))
    args = parser.parse_args()
    folder, ids = args.llama_folder.absolute(), load_prompter(args.model).ids(_PROMPT)
    gguf = llama_build.gguf(folder, args.model)
    pairs = [(ours(args.model), theirs(folder, gguf, ids)) for _ in range(args.rounds + 1)][1:]
    own, other = map(statistics.median, zip(*pairs, strict=True))
    print(f"{processor()}: Handrail {own:.2f} s, llama.cpp's server {other:.2f} s, ratio {own / other:.2f}")


if __name__ == "__main__":
    main()
