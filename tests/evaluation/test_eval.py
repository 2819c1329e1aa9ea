"""The command: scores, inputs, resuming and comparing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from handrail.cli.main import run
from tests.evaluating import (
    CALLS,
    NAMES,
    QUESTIONS,
    job_fixture,  # noqa: F401
    records,
    rows,
    without_times,
    write_lines,
)

GOLD_TABLE = (
    "id,mood,refund.promised,refund.amount\n"
    "c0,calm,true,20\nc1,calm,false,null\nc2,angry,true,30\nc3,angry,true,40\nc4,calm,false,null\n"
)


def counts(scores):
    return [scores[name] for name in ("cells", "right", "invented", "missed", "mistaken", "failed")]


def test_an_output_is_scored_field_by_field_without_a_model(job):
    result = job.scored()
    assert (job.asked, result["warnings"], list(result["fields"])) == ([], [], NAMES)
    assert [result[name] for name in ("accuracy", "stated", "all_null", "commonest")] == pytest.approx(
        [9 / 15, 8 / 13, 2 / 15, 8 / 15]
    )
    assert (counts(result), result["records"], result["seconds"]) == ([15, 9, 1, 1, 4, 0], 5, 10)
    mood, _, amount = result["fields"].values()
    assert counts(amount) == [5, 2, 1, 1, 1, 0]
    assert (amount["stated"], amount["all_null"], amount["commonest_value"]) == (
        pytest.approx(1 / 3),
        0.4,
        None,
    )
    assert mood["interval"] == pytest.approx([0.231, 0.882], abs=0.05)
    assert [tuple(each.values()) for each in mood["confusions"]] == [
        ("calm", "calm", 3),
        ("angry", "calm", 2),
    ]
    assert amount["confusions"] == []


def test_a_models_score_is_that_of_the_rows_that_batch_writes(job):
    live = job.answered("--max-tokens 40 --system Be-brief.")
    assert (job.asked, live["seconds"] > 0) == (["c0", "c1", "c2", "c3", "c4"], True)
    assert job.run("batch in.jsonl -q q.json -m test:random --max-tokens 40 --system Be-brief. -o b.csv") == 0
    assert f"Field accuracy: {live['accuracy']:.3f} on 15 fields" in job.err
    for name in ("b.csv", "b.csv.rows.jsonl"):
        assert job.eval(f"in.jsonl -q q.json --answers {name}")["fields"] == live["fields"]


def test_gold_may_be_in_the_records_questions_or_in_a_table(job):
    expected = job.answered()["fields"]
    own = []
    for record, ((mood, promised, amount), _) in zip(records(), CALLS, strict=True):
        golds = [mood, {"promised": promised, "amount": [amount]}]
        asked = [each | {"gold": gold} for each, gold in zip(QUESTIONS, golds, strict=True)]
        own.append({"id": record["id"], "transcript": record["transcript"], "questions": asked})
    write_lines("own.jsonl", own)
    Path("in.csv").write_text("id,text\n" + "".join(f"c{n},Call {n}.\n" for n in range(5)))
    Path("gold.csv").write_text(GOLD_TABLE)
    for line in ("own.jsonl", "own.jsonl -q q.json", "in.csv -q q.json --gold gold.csv"):
        assert job.eval(f"{line} -m test:random")["fields"] == expected


def test_the_input_may_itself_be_an_output(job):
    Path("gold.csv").write_text(GOLD_TABLE)
    expected = job.scored()["fields"]
    assert job.eval("out.jsonl --gold gold.csv -q q.json")["fields"] == expected
    assert counts(job.eval("out.jsonl --gold gold.csv -m test:random")) == [15, 9, 1, 1, 4, 0]
    assert ("no model is run" in job.err, job.asked) == (True, [])
    assert (job.run("eval out.jsonl"), "give --gold" in job.err) == (2, True)


@pytest.mark.parametrize("piped", ["in.jsonl", "gold.csv"])
def test_a_pipe_serves_several_runs(job, monkeypatch, piped):
    Path("gold.csv").write_text(GOLD_TABLE)
    Path("short.json").write_text(json.dumps(QUESTIONS[:1]))
    line = "in.jsonl --gold gold.csv -q q.json -q short.json -m test:random"
    expected = without_times(job.eval(line))
    with Path(piped).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        found = without_times(job.eval(line.replace(piped, "-")))
    assert found["runs"] == expected["runs"]


def test_the_limit_counts_labelled_records(job):
    write_lines("in.jsonl", [{"id": "bare", "transcript": "Hello."}, *records()])
    assert (job.answered("--limit 2")["records"], job.asked) == (2, ["c0", "c1"])


def test_a_record_that_an_output_lacks_is_named_and_not_scored(job):
    write_lines("out.jsonl", rows()[:2] + rows()[3:])
    result = job.scored()
    assert counts(result) == [12, 8, 1, 0, 3, 0]
    assert "c2" in " ".join(result["warnings"])
    assert "Only 4 of 5" in job.err


def test_a_failed_answer_is_wrong_and_named(job):
    write_lines("in.jsonl", [*records()[:4], records()[4] | {"transcript": "Word. " * 400}])
    result = job.answered("--context-tokens 512", status=1)
    assert (result["failed"], result["cells"]) == (3, 15)
    assert "Record 'c4', question 'mood' failed" in job.err


def test_a_broken_run_goes_on_and_then_leaves_nothing_in_the_cache(job):
    expected = without_times(job.answered())
    job.interrupt_at = "c3"
    assert job.run("eval in.jsonl -q q.json -m test:random") == 130
    assert "the same command" in job.err
    job.answered("--system Other.")
    assert len(job.asked) == 5
    assert without_times(job.answered()) == expected
    assert (job.asked, "Took 3 records" in job.err) == (["c3", "c4"], True)
    assert [path for path in Path("cache/eval").iterdir() if path.stat().st_size] == []


def test_damaged_rows_or_an_unusable_cache_only_cost_time(job, monkeypatch):
    job.interrupt_at = "c3"
    job.run("eval in.jsonl -q q.json -m test:random")
    [kept] = Path("cache/eval").glob("*.jsonl")
    kept.write_text("damaged\n")
    expected = job.answered()["fields"]
    assert len(job.asked) == 5
    monkeypatch.setenv("HANDRAIL_CACHE", "q.json")
    assert (job.answered()["fields"], "cannot be resumed" in job.err) == (expected, True)


def test_kept_answers_outlast_corrected_gold_but_not_a_changed_text(job):
    first = job.answered("-o kept")
    assert (job.answered("-o kept"), job.asked) == (first, [])
    changed = records()
    changed[0]["gold"] = {"mood": ["calm", "angry", "happy"]}
    changed[1]["transcript"] = "Another call."
    write_lines("in.jsonl", changed)
    assert (job.answered("-o kept")["cells"], job.asked) == (13, ["c1"])
    job.answered("-o kept --overwrite")
    assert len(job.asked) == 5


def test_outputs_are_compared_on_the_records_that_both_have(job):
    job.write(CALLS * 8)
    write_lines("good.jsonl", rows([(gold, gold) for gold, _ in CALLS * 8])[:35])
    result = job.scored("--answers good.jsonl")
    first, second = result["runs"]
    assert (result["accuracy"], first["difference"], second["name"]) == (0.6, None, "good.jsonl")
    found = second["difference"]
    assert 0.2 < found["low"] < 0.4 < found["high"] < 0.6
    assert found["value"] == pytest.approx(0.4)
    assert second["fields"]["refund.promised"]["difference"]["value"] == pytest.approx(0.2)
    assert (first["seconds"], second["seconds"]) == (80, 70)


def test_each_compared_run_scores_as_it_does_alone(job):
    Path("calm.json").write_text(json.dumps([QUESTIONS[0] | {"choice": ["calm"]}]))
    alone = [job.answered("--system A."), job.eval("in.jsonl -q calm.json -m test:random --system A.")]
    alone += [job.answered("--system A. --temperature 2 --seed 1"), job.answered("--system 'B b.'")]
    runs = job.answered(
        """-q calm.json --system A. --versus '--temperature 2 --seed 1' --versus '--system "B b."' """
    )["runs"]
    assert [each["name"] for each in runs] == [
        "test:random, q.json",
        "test:random, calm.json",
        "--temperature 2 --seed 1",
        '--system "B b."',
    ]
    confusions = [[field["confusions"] for field in each["fields"].values()] for each in runs + alone]
    assert confusions[:4] == confusions[4:]
    assert confusions[0] not in confusions[1:4]
    assert runs[1]["difference"]["value"] == pytest.approx(0.6 - runs[0]["fields"]["mood"]["accuracy"])


def test_under_a_limit_other_questions_get_the_same_records(job):
    Path("refund.json").write_text(json.dumps(QUESTIONS[1:]))
    write_lines("in.jsonl", [records()[0] | {"gold": {"mood": "calm"}}, *records()[1:]])
    job.eval("in.jsonl -q refund.json -q q.json -m test:random --limit 2")
    assert job.asked == ["c1", "c2"] * 2


def test_a_model_is_compared_with_an_output_and_with_itself(job):
    runs = job.scored("-m test:random -m test:random")["runs"]
    assert [each["name"] for each in runs] == ["out.jsonl", "test:random", "test:random"]
    assert (len(job.asked), runs[1]["fields"]) == (10, runs[2]["fields"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--versus=--carefull", "No such option: --carefull"),
        ("--versus '--limit 3'", "flags for the model and the answers"),
        ("--versus '--system \"open'", "No closing quotation"),
        ("--versus '--temperature -1'", "temperature"),
        ("--versus '-q gone.yaml'", "Cannot read gone.yaml"),
        ("--versus '' " * 32, "up to 32"),
        ("--versus --careful --answers gone.csv", "gone.csv"),
        ("--precision 95", "such as 0.95"),
        ("--precision 0.9 --thresholds t.json", "give --save-thresholds"),
        ("--save-thresholds t.json", "needs --precision"),
        ("--precision 0.9 --save-thresholds q.json", "Choose another name"),
        ("--thresholds q.json", "holds no thresholds"),
        ("--report in.jsonl", "Choose another name"),
        ("--report q.json", "Choose another name"),
        ("--report gone/r.html", "a folder that exists"),
        ("-o scores.json", "names a file"),
        ("--gold gone.csv", "gone.csv"),
        ("--limit 0", "--limit"),
    ],
)
def test_a_bad_flag_is_refused_before_any_answer(job, flags, message):
    assert job.run(f"eval in.jsonl -q q.json -m test:random {flags}") == 2
    assert (message in job.err, job.out, job.asked) == (True, "", []), job.err


def test_records_without_gold_are_refused(job):
    write_lines("in.jsonl", [{"id": 1, "transcript": "Hello."}])
    assert (job.run("eval in.jsonl -q q.json -m test:random"), "gold" in job.err) == (2, True)


def test_a_terminal_gets_tables_in_which_users_text_stays_text(job, monkeypatch, capsys):
    odd = "[red]\x1b[2J"
    Path("q.json").write_text(json.dumps(QUESTIONS).replace('"angry"', json.dumps(odd)))
    job.write([((odd if gold[0] == "angry" else gold[0], *gold[1:]), answer) for gold, answer in CALLS])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setitem(os.environ, "TERM", "dumb")
    assert run(["eval", "in.jsonl", "-q", "q.json", "--answers", "out.jsonl", "--answers", "out.jsonl"]) == 0
    text = capsys.readouterr().out
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert any(
        line.startswith("refund.amount 0.400") and line.endswith("0.333 0.400 0.400") for line in lines
    )
    assert "refund.amount 5 1 1 1 0 null" in lines
    assert 'mood "[red]\\u001b[2J" "calm" 2' in lines
    assert any(line.startswith("2. out.jsonl 0.600 +0.000") and line.endswith("10.0 s") for line in lines)
    assert "\x1b[2J" not in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.slow
def test_importing_and_help_load_no_evaluator_or_trainer():
    program = (
        "import sys, handrail; assert 'handrail.evaluation' not in sys.modules; import handrail.cli.main;"
        "assert not {'torch', 'handrail.evaluation.evaluator', 'handrail.tuning.api'} & set(sys.modules);"
        "assert 'tune' in dir(handrail) and callable(handrail.tune) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
