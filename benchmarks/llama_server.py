"""llama.cpp's server on the call workload, in each setting that might be its best."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workload import MAX_TOKENS, Call, shared_length

_SLOT_TOKENS = 2048
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Setting:
    slots: int
    flags: tuple[str, ...] = ()
    #: Read the transcript in one slot, save that slot, and restore it into the others.
    copy_prefix: bool = False


SETTINGS = {
    "one-slot": Setting(1),
    "one-slot-no-flash": Setting(1, ("--flash-attn", "off")),
    "one-slot-ngram": Setting(1, ("--spec-type", "ngram-simple")),
    "eight-slots": Setting(8),
    "eight-slots-copied": Setting(8, copy_prefix=True),
    "eight-slots-copied-no-flash": Setting(8, ("--flash-attn", "off"), copy_prefix=True),
}


@dataclass(frozen=True)
class Reply:
    text: str
    computed_prompt_tokens: int
    output_tokens: int


class Server:
    def __init__(self, port: int, setting: Setting) -> None:
        self._port, self._setting = port, setting

    def answer(self, call: Call, prompts: list[list[int]]) -> list[Reply]:
        slots, read_first = self._setting.slots, 0
        if self._setting.copy_prefix:
            shared = prompts[0][: shared_length(prompts)]
            read_first = self.complete(shared, n_predict=1, id_slot=0).computed_prompt_tokens
            self.request("/slots/0?action=save", {"filename": "prefix"})
            for slot in range(1, slots):
                self.request(f"/slots/{slot}?action=restore", {"filename": "prefix"})

        def ask(n: int) -> Reply:
            return self.complete(prompts[n], json_schema=call.questions[n]["schema"], id_slot=n % slots)

        with ThreadPoolExecutor(slots) as pool:
            first, *rest = pool.map(ask, range(len(prompts)))
        return [Reply(first.text, first.computed_prompt_tokens + read_first, first.output_tokens), *rest]

    def complete(self, ids: list[int], **more: Any) -> Reply:
        body = {"prompt": ids, "n_predict": MAX_TOKENS, "temperature": 0, "cache_prompt": True, **more}
        reply = self.request("/completion", body)
        return Reply(reply["content"], reply["timings"]["prompt_n"], reply["tokens_predicted"])

    def request(self, route: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self._port}{route}"
        with _DIRECT.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
            return json.load(reply)


@contextmanager
def running(program: Path, gguf: Path, setting: Setting, threads: int) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as saved:
        command = [
            *(program, "--model", gguf, "--host", "127.0.0.1", "--port", port, "--threads", threads),
            *("--parallel", setting.slots, "--ctx-size", setting.slots * _SLOT_TOKENS),
            *("--slot-save-path", saved, *setting.flags),
        ]
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            yield _when_ready(Server(port, setting), process)
        finally:
            process.kill()
            process.wait()


def _when_ready(server: Server, process: subprocess.Popen[bytes]) -> Server:
    while process.poll() is None:
        with suppress(OSError):
            server.request("/health")
            return server
        time.sleep(0.1)
    raise RuntimeError(f"llama-server exited with status {process.returncode}")
