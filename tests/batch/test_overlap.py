"""Records that share the engine, on a backend where that changes no answer."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from handrail.backends.random import RandomLoader
from handrail.batch.overlap import RECORDS_AT_ONCE
from handrail.batch.store import FileOutput
from handrail.batch.worker import Worker
from handrail.cli.main import run

RUN = "in.jsonl -q q.json -o out.jsonl"
JOURNAL = Path("out.jsonl.handrail")


@pytest.fixture(autouse=True)
def backends(monkeypatch):
    """`test:random` declares itself batch-invariant, as it is. Each backend that is loaded is listed."""
    load, loaded = RandomLoader.load, []

    def invariant(*arguments):
        loaded.append(backend := load(*arguments))
        backend.limits = replace(backend.limits, batch_invariant=True)
        return backend

    monkeypatch.setattr(RandomLoader, "load", invariant)
    return loaded


def entries():
    return [json.loads(line) for line in JOURNAL.read_text().splitlines() if line]


def most_in_flight(since=0):
    count = most = 0
    for entry in entries()[since:]:
        count += ("begun" in entry) - ("row" in entry)
        most = max(most, count)
    return most


def test_records_overlap_and_rows_keep_their_order_and_values(batch, monkeypatch):
    batch.write([*range(9), {"id": "no text"}, *range(9, 20)])
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "can_overlap", lambda *_: False)
        batch("in.jsonl -q q.json")
    alone, answer, third_is_done = batch.values("-"), Worker.try_answer, threading.Event()

    def first_is_slow(worker, record):
        assert record.id != "c0" or third_is_done.wait(30)
        outcome = answer(worker, record)
        if record.id == "c2":
            third_is_done.set()
        return outcome

    monkeypatch.setattr(Worker, "try_answer", first_is_slow)
    assert batch(RUN) == 1
    assert batch.values() == alone
    assert most_in_flight() == RECORDS_AT_ONCE


def test_a_timeout_counts_no_other_records_time(batch):
    batch.write(range(4))
    batch.ask([{"prompt": "Which?", "max_tokens": 2, "timeout": 60}])
    assert batch(RUN) == 0
    assert most_in_flight() == 1


def test_a_timeout_inside_a_request_counts_too(batch):
    body = {"transcript": "A call.", "questions": [{"prompt": "Which?", "max_tokens": 2, "timeout": 60}]}
    batch.write({"custom_id": f"r{n}", "method": "POST", "url": "/v1/ask", "body": body} for n in range(3))
    assert batch("in.jsonl -o out.jsonl") == 0
    assert most_in_flight() == 1


def test_one_crash_cannot_count_three_times_against_copies_of_a_record(batch):
    batch.write([7, 7, 7])
    batch(RUN)
    assert most_in_flight() == 1


def test_after_a_crash_the_records_that_were_in_flight_go_alone(batch):
    batch.write(range(4))
    batch(RUN)
    JOURNAL.write_text("".join(json.dumps(each) + "\n" for each in entries() if "row" not in each))
    Path("out.jsonl").write_text("")
    before = len(entries())
    assert batch(RUN) == 0
    assert most_in_flight(before) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_stopping_in_good_order_counts_as_no_crash(batch, monkeypatch, error):
    def fail(*_):
        raise error

    batch.write(range(8))
    for place in ((FileOutput, "add"), (Worker, "try_answer")):
        with monkeypatch.context() as patch:
            patch.setattr(*place, fail)
            for _ in range(3):
                assert batch(RUN) in (2, 130)
    assert batch(RUN) == 0
    assert len(batch.rows()) == 8


class Panic(BaseException):
    pass


@pytest.mark.parametrize("error", [Panic, MemoryError])
def test_a_record_that_breaks_the_engine_or_a_pass_fails_alone(batch, backends, monkeypatch, error):
    batch.write([0, 1, {"id": "bad", "transcript": "~"}, *range(2, 9)])
    batch("in.jsonl -q q.json")
    kind = type(backends[0])
    forward = kind.forward

    def fragile(backend, tokens):
        if ord("~") in tokens.tokens:
            raise error
        return forward(backend, tokens)

    monkeypatch.setattr(kind, "forward", fragile)
    assert batch(RUN) == 1
    assert [id_ for id_, [value] in batch.values() if value is None] == ["bad"]


@pytest.mark.parametrize("began", ["native", "onnx", "onnx, in format 1"])
def test_a_run_resumes_on_the_backend_that_it_began_on(batch, tiny_model, monkeypatch, began):
    used, close = [], Worker.close
    monkeypatch.setattr(Worker, "close", lambda worker: (used.append(worker.backend), close(worker)))
    command = ["batch", *RUN.split(), "--model", str(tiny_model())]
    batch.write(range(1))
    with monkeypatch.context() as patch:
        if began != "native":
            patch.setattr("handrail.backends.native.library.usable_instruction_sets", list)
        assert run(command) == 0
    if "format 1" in began:
        header, rest = JOURNAL.read_text().split("\n", 1)
        older = {name: value for name, value in json.loads(header).items() if name != "backend"}
        JOURNAL.write_text(json.dumps(older | {"version": 1}) + "\n" + rest)
    for count, flags in ((2, ["--retry-errors", "--timeout", "99"]), (3, ["--timeout", "99"])):
        batch.write(range(count))
        assert run(command + flags) == 0  # The first of them writes the run file anew.
    assert run([*command, "--overwrite"]) == 0
    assert used == [began.partition(",")[0]] * 3 + ["native"]
