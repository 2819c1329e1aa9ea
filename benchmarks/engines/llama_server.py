"""llama.cpp's server, in each setting that might be its best."""

import json
import re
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

from benchmarks.engines import llama_build
from benchmarks.engines.protocol import Question, Reply, Task, high_water_bytes, report, shared_start

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Setting:
    slots: int
    flags: tuple[str, ...] = ()
    #: Read the transcript in one slot, save that slot, and restore it into the others.
    copy_prefix: bool = False
    #: Allow no whitespace but that of `json.dumps`, as Handrail does.
    our_form: bool = False


SETTINGS = {
    "one-slot": Setting(1),
    "one-slot-no-flash": Setting(1, ("--flash-attn", "off")),
    "one-slot-ngram": Setting(1, ("--spec-type", "ngram-simple")),
    "eight-slots": Setting(8),
    "eight-slots-copied": Setting(8, copy_prefix=True),
    "eight-slots-copied-no-flash": Setting(8, ("--flash-attn", "off"), copy_prefix=True),
    "eight-slots-copied-our-form": Setting(8, copy_prefix=True, our_form=True),
}


class Server:
    def __init__(self, port: int, setting: Setting, process: int) -> None:
        self._port, self._setting, self.process = port, setting, process
        self._grammars: dict[str, str] = {}

    def answer(self, call: list[Question], max_tokens: int) -> list[Reply]:
        slots, read_first = self._setting.slots, 0
        if self._setting.copy_prefix:
            read_first = self.complete(shared_start(call), n_predict=1, id_slot=0).computed_prompt_tokens or 0
            self.request("/slots/0?action=save", {"filename": "prefix"})
            for slot in range(1, slots):
                self.request(f"/slots/{slot}?action=restore", {"filename": "prefix"})

        def ask(n: int) -> Reply:
            return self.complete(
                call[n].ids, n_predict=max_tokens, id_slot=n % slots, **self.constraint(call[n].schema)
            )

        with ThreadPoolExecutor(slots) as pool:
            first, *rest = pool.map(ask, range(len(call)))
        return [
            Reply(first.text, (first.computed_prompt_tokens or 0) + read_first, first.output_tokens),
            *rest,
        ]

    def constraint(self, schema: Any) -> dict[str, Any]:
        if schema is None or not self._setting.our_form:
            return {"ignore_eos": True} if schema is None else {"json_schema": schema}
        if (key := json.dumps(schema)) not in self._grammars:
            reply = self.request("/completion", {"prompt": [1], "n_predict": 1, "json_schema": schema})
            spaced = re.sub(r'"([,:])" space', r'"\1 "', reply["generation_settings"]["grammar"])
            self._grammars[key] = re.sub(r"(?m)^space ::=.*$", 'space ::= ""', spaced)
        return {"grammar": self._grammars[key]}

    def complete(self, ids: list[int], **more: Any) -> Reply:
        reply = self.request("/completion", {"prompt": ids, "temperature": 0, "cache_prompt": True, **more})
        return Reply(reply["content"], reply["timings"]["prompt_n"], reply["tokens_predicted"])

    def request(self, route: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self._port}{route}"
        with _DIRECT.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
            return json.load(reply)


@contextmanager
def running(folder: Path, gguf: Path, setting: Setting, threads: int, slot_tokens: int) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as saved:
        command = [
            *(llama_build.server(folder, threads), "--model", gguf, "--host", "127.0.0.1", "--port", port),
            *("--threads", threads, "--parallel", setting.slots, "--ctx-size", setting.slots * slot_tokens),
            *("--slot-save-path", saved, *setting.flags),
        ]
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            yield _when_ready(Server(port, setting, process.pid), process)
        finally:
            process.kill()
            process.wait()


def _when_ready(server: Server, process: subprocess.Popen[bytes]) -> Server:
    while process.poll() is None:
        with suppress(OSError):
            server.request("/health")
            return server
        time.sleep(0.01)
    raise RuntimeError(f"llama-server exited with status {process.returncode}")


def main() -> None:
    task = Task.read()
    questions = [question for call in task.calls for question in call]
    slot_tokens = max(2048, *(len(question.ids) + 2 * task.max_tokens for question in questions))
    with running(
        Path(task.folder), Path(task.gguf), SETTINGS[task.setting], task.threads, slot_tokens
    ) as server:
        server.complete([1, 2], n_predict=2)
        for question in questions:
            server.constraint(question.schema)
        report(
            lambda: [reply for call in task.calls for reply in server.answer(call, task.max_tokens)],
            lambda: high_water_bytes(server.process),
        )


if __name__ == "__main__":
    main()
