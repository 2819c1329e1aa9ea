"""`handrail eval` in a test, and a small job whose scores are known."""

import json
import shlex
from pathlib import Path

import pytest

from handrail.batch.worker import Worker
from handrail.cli.main import run

REFUND = {
    "type": "object",
    "properties": {"promised": {"type": "boolean"}, "amount": {"type": ["number", "null"]}},
    "required": ["promised", "amount"],
    "additionalProperties": False,
}
QUESTIONS = [
    {"id": "mood", "prompt": "How did they feel?", "choice": ["calm", "angry", "happy"]},
    {"id": "refund", "prompt": "Was there a refund?", "schema": REFUND, "max_tokens": 48},
]
NAMES = ["mood", "refund.promised", "refund.amount"]
#: For each record, the gold and then the answer, in the order of NAMES.
CALLS = [
    (("calm", True, 20), ("calm", True, 20.0)),
    (("calm", False, None), ("calm", False, 5)),
    (("angry", True, 30), ("calm", True, None)),
    (("angry", True, 40), ("calm", False, 41)),
    (("calm", False, None), ("calm", False, None)),
]


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def records(calls=CALLS):
    return [
        {"id": f"c{n}", "transcript": f"Call {n}.", "gold": dict(zip(NAMES, gold, strict=True))}
        for n, (gold, _) in enumerate(calls)
    ]


def rows(calls=CALLS):
    """An output of batch. A fourth value of an answer is the confidence of all its cells."""
    found = []
    for n, (_, (mood, promised, amount, *sure)) in enumerate(calls):
        usage = {"output_tokens": 3, "queue_seconds": 0.0, "prefill_seconds": 1.5, "generate_seconds": 0.5}
        values = {"mood": mood, "refund": {"promised": promised, "amount": amount}}
        answers = [{"id": id_, "value": each, "error": None, "usage": usage} for id_, each in values.items()]
        if sure:
            answers[0]["confidence"] = {"": sure[0]}
            answers[1]["confidence"] = {"/promised": sure[0], "/amount": sure[0]}
        found.append({"id": f"c{n}", "answers": answers})
    return found


class Job:
    """A folder with in.jsonl, q.json and out.jsonl."""

    def __init__(self, capsys):
        self._capsys = capsys
        #: The id of each record that a model was asked about, and the one at which Ctrl-C is pressed.
        self.asked, self.interrupt_at = [], None
        Path("q.json").write_text(json.dumps(QUESTIONS))
        self.write(CALLS)

    def write(self, calls):
        write_lines("in.jsonl", records(calls))
        write_lines("out.jsonl", rows(calls))

    def run(self, line):
        self.asked.clear()
        status = run(shlex.split(line))
        self.out, self.err = self._capsys.readouterr()
        return status

    def eval(self, line, status=0):
        assert self.run(f"eval {line}") == status, self.err
        return json.loads(self.out)

    def scored(self, line=""):
        return self.eval(f"in.jsonl -q q.json --answers out.jsonl {line}")

    def answered(self, line="", status=0):
        return self.eval(f"in.jsonl -q q.json -m test:random {line}", status)


@pytest.fixture(name="job")
def job_fixture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path / "cache"))
    job, answer = Job(capsys), Worker.answer

    def watched(self, record, crashes=0):
        if record.id == job.interrupt_at:
            job.interrupt_at = None
            raise KeyboardInterrupt
        job.asked.append(record.id)
        return answer(self, record, crashes)

    monkeypatch.setattr(Worker, "answer", watched)
    return job


def without_times(result):
    return result | {"seconds": None, "runs": [each | {"seconds": None} for each in result["runs"]]}
