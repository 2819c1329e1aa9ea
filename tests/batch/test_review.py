import csv
import itertools
import json
import shlex
import statistics
from pathlib import Path

import pytest

from handrail.batch.review import Marker
from handrail.batch.thresholds import FieldThreshold, Thresholds
from handrail.batch.worker import Task
from handrail.cli.main import run
from handrail.errors import InputError
from tests import adapters

SAMPLE = Path(__file__).with_name("thresholds-1.json")
CASE = {
    "type": ["object", "null"],
    "properties": {"refund": {"type": "boolean"}, "city": {"enum": ["Oslo", "Rome"]}},
    "required": ["refund"],
    "additionalProperties": False,
}
QUESTIONS = [
    {"id": "mood", "prompt": "Mood?", "choice": ["calm", "angry", "sad"]},
    {"id": "case", "prompt": "Case?", "schema": CASE},
]
MOOD = QUESTIONS[:1]


def thresholds(limits, fingerprint=None):
    return Thresholds(0.95, 0.1, {name: FieldThreshold(each) for name, each in limits.items()}, fingerprint)


def answer(value, confidence, id="case", **more):
    return {"id": id, "value": value, "error": None, "confidence": confidence, **more}


def marks(limits, *answers, questions=None):
    row, notes = {"answers": list(answers)}, []
    Marker(thresholds(limits), Task("test:random", questions=questions), notes.append).mark(row)
    return row["review"], notes


def test_the_frozen_sample_is_read_and_written_back(tmp_path):
    read = Thresholds.read(SAMPLE)
    assert read.fields["case.refund"] == FieldThreshold(0.75, 200, 180, 3)
    read.save(tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text()) == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_json_of_eval_is_read_as_a_shell_saves_it(tmp_path, encoding):
    printed = {"accuracy": 0.9, "fields": {}, "thresholds": json.loads(SAMPLE.read_text()), "runs": []}
    (tmp_path / "t.json").write_text(json.dumps(printed), encoding)
    assert Thresholds.read(tmp_path / "t.json") == Thresholds.read(SAMPLE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"format": None, "thresholds": None},
            "holds no thresholds. Make one with handrail eval --precision",
        ),
        ({"version": 2}, "has format version 2"),
        ({"precision": 95}, "'precision' must be a number from 0 to 1"),
        ({"fields": []}, "'fields' must be an object"),
        ({"fields": {"mood": {"threshold": "high"}}}, "field 'mood' needs a 'threshold'"),
    ],
)
def test_a_bad_file_is_refused_by_cause(tmp_path, change, message):
    (tmp_path / "t.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Thresholds.read(tmp_path / "t.json")


@pytest.mark.parametrize("questions", [None, QUESTIONS])
@pytest.mark.parametrize(
    ("given", "marked"),
    [
        (answer({"refund": True, "city": "Oslo"}, {"/refund": 0.5, "/city": 0.79}), ["case.city"]),
        (answer({"refund": True}, {"/refund": 0.9}), []),
        (answer({"refund": True}, {"/refund": 0.6}), ["case.city"]),
        (answer(None, {"": 0.7}), ["case.city"]),
        (answer(None, {"": 0.4}), ["case.refund", "case.city"]),
        (answer(None, {"": 1}, error="Too long."), ["case.refund", "case.city"]),
        (answer({"refund": True, "city": "Oslo"}, {"/refund": 0.4, "/city": 1}, sample=1), ["case#1.refund"]),
    ],
)
def test_a_cell_is_marked_below_its_threshold_even_if_it_is_empty(questions, given, marked):
    assert marks({"case.refund": 0.5, "case.city": 0.8}, given, questions=questions)[0] == marked


def test_a_value_that_the_engine_wrote_is_marked_at_any_threshold():
    assert marks({"case": 0}, answer("Os", {"": 0}))[0] == ["case"]


def test_the_threshold_of_a_whole_object_decides_for_its_fields():
    given = answer({"a": 1, "b": 2}, {"/a": 0.9, "/b": 0.8})
    assert [marks({"case": limit}, given)[0] for limit in (0.7, 0.75)] == [[], ["case.a", "case.b"]]


def test_a_key_may_have_a_dot():
    assert marks({"case.a.b": 0.5}, answer({"a.b": 1}, {"/a.b": 0.4})) == (["case.a.b"], [])


def test_fields_without_a_threshold_or_a_confidence_are_marked_and_named():
    sure = answer({"a": 1, "b": 2}, {"/a": 1, "/b": 1})
    marked, notes = marks({"case.a": None, "mood": 0.1}, sure, answer("sad", None, "mood"))
    assert marked == ["case.a", "case.b", "mood"]
    assert notes == [
        "These fields have no threshold, so all their cells are marked: 'case.a', 'case.b'.",
        "The questions of these fields turn confidence off, so all their cells are marked: 'mood'.",
    ]


@pytest.fixture
def moods(batch):
    """Six records, and thresholds in t.json that mark half of them. Gives each one's marks."""
    batch.ask(MOOD)
    batch.write(range(6))
    batch("in.jsonl -q q.json -o rated.jsonl --confidence")
    ratings = [row["answers"][0]["confidence"][""] for row in batch.rows("rated.jsonl")]
    thresholds({"mood": (limit := statistics.median(ratings))}).save("t.json")
    expected = [["mood"] * (each < limit) for each in ratings]
    assert sum(map(len, expected)) == 3
    return expected


@pytest.mark.parametrize("out", ["-", "out.jsonl", "out.csv", "out.tsv", "out.parquet"])
def test_each_output_names_the_cells_to_check(batch, moods, out):
    if out.endswith("parquet"):
        parquet = pytest.importorskip("pyarrow.parquet")
    assert batch(f"in.jsonl -q q.json -o {out} --thresholds t.json") == 0
    assert "Cells marked for review: 3, in 3 of 6 records." in batch.err
    if out in ("-", "out.jsonl"):
        assert [row["review"] for row in batch.rows(out)] == moods
        return
    if out.endswith("parquet"):
        rows = parquet.read_table(out).to_pylist()
    else:
        rows = list(csv.DictReader(Path(out).read_text().splitlines(), delimiter=",\t"["tsv" in out]))
    assert list(rows[0])[:3] == ["id", "review", "mood"]
    assert [row["review"] or "" for row in rows] == list(map("".join, moods))


def test_a_question_called_review_keeps_its_column(batch):
    batch.ask([{"id": "review", "prompt": "a", "choice": ["good"]}])
    batch.write([1])
    thresholds({"gone": 0.5}).save("t.json")
    batch("in.jsonl -q q.json -o out.csv --thresholds t.json")
    [row] = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["review"], row["review_"]) == ("good", "review")
    assert "No answer has these fields of the thresholds: 'gone'." in batch.err


def test_an_output_is_marked_anew_without_answering_again(batch, moods):
    before, command = Path("rated.jsonl").read_text(), "in.jsonl -q q.json -o rated.jsonl"
    thresholds({"mood": 1}).save("strict.json")
    for file, expected in [("t.json", moods), ("strict.json", [["mood"]] * 6), ("t.json", moods)]:
        assert batch(f"{command} --thresholds {file}") == 0
        assert [row["review"] for row in batch.rows("rated.jsonl")] == expected
        assert "Records answered: 0" in batch.err
    assert batch(f"{command} --confidence") == 0
    assert Path("rated.jsonl").read_text() == before


@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("flag", ["--thresholds t.json", "--confidence"])
def test_marking_anew_survives_a_stop_at_each_step(batch, moods, monkeypatch, step, flag):
    values, replace, steps = batch.values("rated.jsonl"), Path.replace, itertools.count()

    def failing(path, target):
        if next(steps) == step:
            raise OSError("No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        assert batch("in.jsonl -q q.json -o rated.jsonl --thresholds t.json") != 0
    assert batch(f"in.jsonl -q q.json -o rated.jsonl {flag}") == 0
    assert ("Records answered: 0" in batch.err, batch.values("rated.jsonl")) == (True, values)
    expected = moods if "t.json" in flag else [None] * 6
    assert [row.get("review") for row in batch.rows("rated.jsonl")] == expected


def test_thresholds_of_another_run_are_applied_with_a_warning(batch, moods):
    own = json.loads(Path("rated.jsonl.handrail").read_text().splitlines()[0])["fingerprint"]
    limits = {"mood": Thresholds.read("t.json").fields["mood"].threshold}
    other = thresholds(limits, own | {"model": "a/b", "questions": "0", "adapter": "1"})
    other.save("other.json")
    assert batch("in.jsonl -q q.json --thresholds other.json") == 0
    assert "differs in model, questions, adapter, so their guarantee does not hold" in batch.err
    assert [row["review"] for row in batch.rows("-")] == moods
    # Of a comparison's runs, the one that is like this run counts.
    runs = [{"thresholds": each.to_json()} for each in (other, thresholds({"mood": 1}, own))]
    Path("both.json").write_text(json.dumps(runs[0] | {"runs": runs}))
    batch("in.jsonl -q q.json --thresholds both.json --timeout 99")
    assert ("guarantee" in batch.err, [row["review"] for row in batch.rows("-")]) == (False, [["mood"]] * 6)


@pytest.mark.slow
def test_thresholds_know_their_adapter(batch, capsys, tiny_model):
    adapters.add_note(adapters.write("lora"), base := tiny_model("qwen2"))
    batch.write([{"id": 1, "transcript": "a", "gold": {"word": "abcdef"}}])
    given = "in.jsonl -q q.json --quantize none --threads 1"
    assert run(shlex.split(f"eval {given} --adapter lora --precision 0.9 --save-thresholds t.json")) == 0
    for flags, differs in [
        ("--adapter lora", False),
        (f"-m {base} --adapter lora", False),
        (f"-m {base}", True),
    ]:
        capsys.readouterr()
        assert run(shlex.split(f"batch {given} {flags} --thresholds t.json")) == 0
        out, err = capsys.readouterr()
        assert (json.loads(out)["review"], "guarantee" in err) == (["word"], differs)
    assert "differs in adapter," in err


def test_what_eval_prints_goes_to_batch(batch, capsys):
    batch.ask([{"id": "sure", "prompt": "a", "choice": ["yes"]}, *MOOD])
    batch.write({"id": n, "transcript": f"{n}", "gold": {"sure": "yes"}} for n in range(25))
    assert run(shlex.split("eval in.jsonl -q q.json -m test:random --precision 0.9 --json")) == 0
    Path("t.json").write_text(capsys.readouterr().out)
    assert batch("in.jsonl -q q.json --thresholds t.json") == 0
    assert ([row["review"] for row in batch.rows("-")], "guarantee" in batch.err) == ([["mood"]] * 25, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--thresholds none.json", "Cannot read none.json"),
        ("--thresholds t.json -o t.json --overwrite", "t.json is the input file"),
        ("--thresholds t.json -o plain.jsonl", "differs in confidence. --thresholds and --pick turn that on"),
    ],
)
def test_what_cannot_work_is_refused(batch, flags, message):
    batch.write([1])
    thresholds({}).save("t.json")
    batch("in.jsonl -q q.json -o plain.jsonl")
    assert batch(f"in.jsonl -q q.json {flags}") == 2
    assert message in batch.err
