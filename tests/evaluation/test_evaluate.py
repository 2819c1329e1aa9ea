"""`handrail.evaluate`, and the arguments that it shares with `tune`."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest

import handrail
from handrail.evaluation.arguments import inputs_of
from tests.evaluating import CALLS, QUESTIONS, job_fixture, records, without_times  # noqa: F401


def test_it_gives_what_the_command_prints(job, capsys):
    printed = without_times(job.answered("--max-tokens 40"))
    for given in ((Path("in.jsonl"), "q.json"), (iter(records()), QUESTIONS)):
        found = handrail.evaluate(*given, model="test:random", max_tokens=40, threads=1)
        assert without_times(json.loads(json.dumps(found.to_json()))) == printed
    assert isinstance(found, handrail.Evaluation)
    assert found.fields["mood"].accuracy == printed["fields"]["mood"]["accuracy"]
    assert repr(found).startswith(f"Evaluation(accuracy={found.accuracy:.3f}")
    assert capsys.readouterr() == ("", "")


def test_versus_adds_runs(job):
    calm = [QUESTIONS[0] | {"choice": ["calm"]}]
    versus = [{"model": "test:random", "questions": calm}, {"answers": Path("out.jsonl")}]
    found = handrail.evaluate(records(), QUESTIONS, answers="out.jsonl", versus=versus, report="r.html")
    assert [(each.name, each.cells, each.accuracy) for each in found.runs] == [
        ("out.jsonl", 15, 0.6),
        ("model='test:random', questions=...", 5, 0.6),
        ("answers='out.jsonl'", 15, 0.6),
    ]
    assert found.runs[1].difference.value == 0
    assert "Call 3." in Path("r.html").read_text()


def test_thresholds_pass_from_one_call_to_the_next(job):
    job.write([(gold, (*gold, 0.8)) for gold, _ in CALLS * 6])
    found = handrail.evaluate("in.jsonl", "q.json", answers="out.jsonl", precision=0.8).thresholds
    found.save("t.json")
    job.write([(gold, (*answer, 0.8)) for gold, answer in CALLS])
    for given in (found, "t.json"):
        kept = handrail.evaluate("in.jsonl", "q.json", answers="out.jsonl", thresholds=given).unmarked
        assert (kept.share, kept.accuracy) == (1, 0.6)


def test_an_option_that_is_a_function_works_but_cannot_be_kept(job):
    calls = []

    def process(ids, logits):
        calls.append(ids)
        return logits

    options = {"model": "test:random", "limit": 1, "logits_processor": process}
    assert (handrail.evaluate(records(), QUESTIONS, **options).cells, bool(calls)) == (3, True)
    with pytest.raises(handrail.OptionError, match="cannot be kept"):
        handrail.evaluate(records(), QUESTIONS, output="kept", **options)


def test_warnings_are_logged_and_kept(job, caplog):
    given = [record | {"gold": record["gold"] | {"moods": "calm"}} for record in records()]
    [warning] = handrail.evaluate(given, QUESTIONS, answers="out.jsonl").warnings
    assert "'moods'" in warning
    assert caplog.messages == [warning]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "Give the model"),
        ({"model": 3}, "name or path"),
        ({"answers": "out.jsonl"}, "model or answers"),
        ({"max_token": 3}, "max_token"),
        ({"trim": "both"}, "trim must be"),
        ({"limit": 0}, "limit"),
        ({"gold": [{"id": 1}]}, "gold is the path"),
        ({"versus": {"careful": True}}, "list of dicts"),
        ({"versus": [{"limit": 1}]}, "limit"),
        ({"questions": [{"id": "a"}]}, "The questions: question a"),
        ({"records": {"id": 1}}, "a list of dicts"),
        ({"records": ["Hello."]}, "Record 1 must be a dict"),
        ({"records": [{(1, 2): 3}]}, "Record 1 cannot be read"),
    ],
)
def test_a_bad_argument_is_named(job, changes, message):
    with pytest.raises(handrail.InputError, match=message):
        handrail.evaluate(**{"records": records(), "questions": QUESTIONS, "model": "test:random"} | changes)
    assert job.asked == []


def test_options_are_sorted_and_a_data_frames_values_become_json():
    record = {"id": np.int64(7), "day": datetime.date(2024, 5, 1), "note": float("nan")}
    options = {"threads": 1, "max_tokens": 9, "seed": None, "system": "Hi."}
    with inputs_of([record], QUESTIONS, Path("folder"), **options) as (source, task):
        assert json.loads(Path(source.path).read_text()) == {"id": 7, "day": "2024-05-01", "note": None}
    assert not Path(source.path).exists()
    assert (task.model, task.system) == ("folder", "Hi.")
    assert (task.load_options, task.options) == ({"threads": 1}, {"max_tokens": 9})
