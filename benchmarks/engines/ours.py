"""Handrail, and its floor. A setting is options as `name=JSON`, joined by spaces."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

import handrail
from benchmarks.engines import llama_build
from benchmarks.engines.protocol import Question, Reply, Task, report
from benchmarks.workload import bare_backend
from handrail.api.model import client_of
from handrail.backends.protocol import NO_PARENT, Backend, ForwardBatch
from handrail.engine.leases import Lease


def answer(model: handrail.Model, task: Task, options: dict[str, Any]) -> list[Reply]:
    results, client = [], client_of(model)
    for questions in [list(itertools.chain(*task.calls))] if task.together else task.calls:
        asks = [
            handrail.Ask(q.ids, q.schema, max_tokens=task.max_tokens, ignore_eos=True, **options)
            for q in questions
        ]
        # What `model.context` does for a text, for prompts that are ids already.
        handles, lease = [handle for ask in asks for handle in client.prepare(ask)], Lease()
        for handle in handles:
            handle.request.lease = lease
        results += client.run(handles)
        client.thread.end_lease(lease)
    return [
        Reply(
            r.text,
            r.usage.prompt_tokens - r.usage.cached_tokens + r.usage.recomputed_tokens,
            r.usage.output_tokens,
        )
        for r in results
    ]


def read_plainly(backend: Backend, call: list[Question], size: int) -> list[Reply]:
    """A call's distinct tokens, in full passes, with no logits. Here the ids hold the answers too."""
    rows, known = [], dict[tuple[int, int], int]()
    for question in call:
        parent = NO_PARENT
        for position, token in enumerate(question.ids):
            if (parent, token) not in known:
                known[parent, token] = len(known)
                rows.append((known[parent, token], parent, token, position))
            parent = known[parent, token]
    for start in range(0, len(rows), size):
        batch = ForwardBatch()
        for row in rows[start : start + size]:
            batch.add(*row)
        backend.forward(batch)
    backend.drop(known.values())
    return []


def main() -> None:
    task = Task.read()
    options = {
        name: json.loads(value) for name, _, value in (each.partition("=") for each in task.setting.split())
    }
    if size := options.get("floor"):
        backend = bare_backend(task.model, threads=task.threads)
        read_plainly(backend, [Question([1] * size, None)], size)
        report(lambda: [reply for call in task.calls for reply in read_plainly(backend, call, size)])
        return
    if task.gguf:  # The very libraries that the server runs on.
        os.environ["LLAMA_CPP_LIB_PATH"] = str(llama_build.server(Path(task.folder), task.threads).parent)
    loading = {
        name: options.pop(name) for name in ("kv_cache", "quantize", "draft", "backend") if name in options
    }
    with handrail.load(task.gguf or task.model, threads=task.threads, **loading) as model:
        model.ask("Hello.", bool)
        report(lambda: answer(model, task, options))


if __name__ == "__main__":
    main()
