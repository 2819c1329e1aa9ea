"""--precision and --thresholds, from eval to batch."""

import json
from pathlib import Path

import pytest

from tests.evaluating import NAMES, job_fixture, records, write_lines  # noqa: F401

GOLD, WRONG = ("calm", True, 20), ("angry", False, 21)


def calls(sure_right, sure_wrong, unsure_wrong):
    sure = [(GOLD, (*GOLD, 0.9))] * sure_right + [(GOLD, (*WRONG, 0.9))] * sure_wrong
    return sure + [(GOLD, (*WRONG, 0.4))] * unsure_wrong


def test_thresholds_are_found_saved_and_tried_on_new_records(job):
    job.write(calls(80, 0, 20))
    found = job.scored("--precision 0.95 --save-thresholds t.json")
    assert [each["threshold"] for each in found["thresholds"]["fields"].values()] == [0.9] * 3
    assert (found["unmarked"]["share"], found["unmarked"]["accuracy"]) == (0.8, 1)
    assert "at least 95% right" in job.err
    assert json.loads(Path("t.json").read_text()) == found["thresholds"]
    Path("all.json").write_text(job.out)
    job.write(calls(9, 1, 10))
    for name in ("t.json", "all.json"):
        kept = job.scored(f"--thresholds {name}")["fields"]["mood"]["unmarked"]
        assert (kept["cells"], kept["share"], kept["accuracy"]) == (10, 0.5, pytest.approx(0.9))


def test_a_field_with_few_labels_or_none_is_named(job):
    job.write(calls(60, 0, 0))
    labelled = records(calls(60, 0, 0))
    for number, record in enumerate(labelled):
        record["gold"] = {"mood": "calm"} | ({"refund.promised": True} if number < 5 else {})
    write_lines("in.jsonl", labelled)
    found = job.scored("--precision 0.95 --save-thresholds t.json")
    assert [each["threshold"] for each in found["thresholds"]["fields"].values()] == [0.9, None, None]
    assert "refund.promised has no threshold. Too few labels: it has 5" in job.err
    assert "refund.amount has no threshold. Too few labels: it has 0" in job.err


def test_an_output_without_confidences_is_refused(job):
    assert job.run("eval in.jsonl -q q.json --answers out.jsonl --precision 0.9") == 2
    assert "batch --confidence" in job.err


def test_batch_marks_the_cells_that_eval_counts_as_marked(job):
    write_lines("in.jsonl", records(calls(20, 0, 0)))
    job.answered("--precision 0.5 --save-thresholds t.json")
    saved = json.loads(Path("t.json").read_text())
    saved["fields"] = {name: {"threshold": 0.5} for name in NAMES[:2]}
    Path("t.json").write_text(json.dumps(saved))
    tried = job.answered("--thresholds t.json")
    assert tried["warnings"] == ["The thresholds lack 'refund.amount', so all of its cells count as marked."]
    assert job.run("batch in.jsonl -q q.json -m test:random --thresholds t.json") == 0
    assert "differs" not in job.err
    marked = sum(len(json.loads(line)["review"]) for line in job.out.splitlines())
    assert 0 < tried["unmarked"]["cells"] == 60 - marked < 40
    job.answered("--thresholds t.json --system Other. --limit 1")
    assert "differs in system" in job.err
