import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from handrail.ray.cluster import reservation

# `handrail batch`, in which a worker dies whenever an answer starts with "!!".
DEADLY = """
import os
from dataclasses import replace
from handrail.cli.main import main
from handrail.ray import pool

def die(ids, logits):
    if list(ids[:2]) == [33, 33]:
        os._exit(1)

real = pool.answer_on_ray
pool.answer_on_ray = lambda task, *rest: real(replace(task, options={"logits_processor": die}), *rest)
main()
"""


def workers_of(process):
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "MapWorker" in " ".join(child.cmdline()):
                yield child


@pytest.mark.slow
def test_two_workers_give_the_local_values_though_one_is_killed_and_a_record_is_deadly(batch):
    pytest.importorskip("ray")
    questions = [{"prompt": "Which?", "regex": "[a-z]{20}"}, {"prompt": "Is it?", "choice": ["Yes", "No"]}]
    records = [{"id": n, "transcript": f"Call {n}.", "questions": questions} for n in range(60)]
    records[40]["questions"] = [{"prompt": "Die.", "regex": "!![a-z]{9}"}]
    batch.write(records)
    out = Path("out.jsonl")
    out.touch()
    arguments = batch.arguments("in.jsonl -o out.jsonl --ray local --workers 2")
    with subprocess.Popen([sys.executable, "-c", DEADLY, *arguments]) as process:
        try:
            while not (out.stat().st_size and len(workers := list(workers_of(process))) == 2):
                assert process.poll() is None
                time.sleep(0.02)
            workers[0].kill()
            assert out.read_bytes().count(b"\n") < len(records)
            assert process.wait(280) == 1
        finally:
            process.terminate()
    [failed] = [row for row in batch.rows() if "error" in row]
    assert (failed["id"], "died 3 times" in failed["error"]) == (40, True)
    assert batch("in.jsonl -o out.jsonl --retry-errors") == batch("in.jsonl") == 0
    assert sorted(batch.values()) == batch.values("-")


def test_an_engine_reserves_its_cores_and_its_gpu():
    assert reservation({"threads": 4, "device": "cuda:0"}) == {"num_cpus": 4, "num_gpus": 1}
    assert [reservation(each)["num_gpus"] for each in ({"gpu_layers": 9}, {"gpu_split": [3, 1]})] == [1, 2]
    assert reservation({"device": "cpu"}) == {"num_cpus": 2, "num_gpus": 0}
