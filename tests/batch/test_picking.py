import csv
import json
from pathlib import Path

import pytest

from handrail.cli.main import run

MOOD = {"id": "mood", "prompt": "Mood?", "choice": ["calm", "angry", "sad"]}
COMMAND = "in.jsonl -q q.json -o out.jsonl"


def sheet(name="out.picked.csv"):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def ids(name="out.picked.csv"):
    return [row["id"] for row in sheet(name)]


def by_doubt(batch):
    return [row["id"] for row in sorted(batch.rows(), key=lambda row: row["answers"][0]["confidence"][""])]


@pytest.fixture(autouse=True)
def _records(batch):
    batch.ask([MOOD])
    batch.write(range(8))


def test_the_least_sure_records_come_first_with_their_text(batch):
    assert batch(f"{COMMAND} --pick 3") == 0
    values = dict(batch.values())
    assert sheet() == [
        {"id": id_, "checked": "", "transcript": f"Call {id_[1]}.", "mood": values[id_][0]}
        for id_ in by_doubt(batch)[:3]
    ]
    assert "Records to label next: 3, in out.picked.csv." in batch.err


def test_a_random_pick_is_another_order_and_the_same_each_time(batch):
    for _ in range(2):
        batch(f"{COMMAND} --pick 99 --pick-by random")
    assert (sorted(ids()), ids() == by_doubt(batch)) == (sorted(by_doubt(batch)), False)
    assert not Path("out.picked-2.csv").exists()


def test_the_sheet_goes_back_as_gold_and_is_never_replaced(batch):
    batch(f"{COMMAND} --pick 3")
    rows = sheet()
    rows[0] |= {"checked": "x", "mood": "sad || calm"}
    rows[1] |= {"checked": "x"}
    with Path("out.picked.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
    assert batch(f"{COMMAND} --pick 3 --labelled out.picked.csv") == 0
    assert (sheet(), ids("out.picked-2.csv")) == (rows, by_doubt(batch)[2:5])


def test_failed_and_repeated_records_are_left_out_and_labelled_ones_come_last(batch):
    records = [("gold", "a"), ("bad", ""), ("b", "=1+1"), ("b", "c"), ("copy", "=1+1")]
    batch.write(
        {"id": id_, "transcript": text, "questions": [MOOD | ({"gold": "sad"} if id_ == "gold" else {})]}
        for id_, text in records
    )
    assert batch("in.jsonl -o out.jsonl --pick 9") == 1
    assert [(row["id"], row["transcript"]) for row in sheet()] == [("b", "'=1+1"), ("gold", "a")]


def test_each_field_has_a_column_and_what_was_not_answered_is_not_a_label(batch):
    optional = {"type": ["null", "object"], "properties": {"a": {"type": "integer"}}}
    case = {"id": "case", "prompt": "a", "schema": optional, "prefix": "null"}
    batch.write(
        [
            {"id": 1, "transcript": "a", "questions": [case, MOOD | {"choice": []}]},
            {"id": 2, "transcript": "b", "questions": [MOOD | {"choice": ["sad"]}]},
        ]
    )
    batch("in.jsonl -o out.csv --pick 2")
    assert {row["id"]: (row["case.a"], row["mood"]) for row in sheet()} == {"1": ("", "?"), "2": ("?", "sad")}


@pytest.mark.parametrize("value", ["?", "a || b", "=1+1", "007", ["a || b"], None])
def test_an_answer_that_is_left_as_it_is_counts_as_right(batch, capsys, value):
    schema = {"type": ["string", "array", "null"]}
    batch.ask([{"id": "q", "prompt": "a", "schema": schema, "prefix": json.dumps(value)}])
    batch(f"{COMMAND} --pick 1")
    Path("gold.csv").write_text(Path("out.picked.csv").read_text().replace(',"",', ',"x",', 1))
    assert run(["eval", "in.jsonl", "-q", "q.json", "--gold", "gold.csv", "-m", "test:random", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["cells"], scores["accuracy"], scores["warnings"]) == (1, 1, [])


def test_a_text_is_cut_to_what_a_spreadsheet_holds(batch):
    batch.write([{"id": 1, "transcript": "😀" * 20_000}])
    batch(f"{COMMAND} --pick 1 --trim end --context-tokens 256")
    assert sheet()[0]["transcript"] == "😀" * 16_000 + " [...]"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.jsonl -q q.json --pick 1", "Give an input file, and -o FILE"),
        (f"{COMMAND} --labelled a.csv", "--labelled needs --pick N"),
        (f"{COMMAND} --pick 1 --labelled none.csv", "Cannot read none.csv"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(batch, line, message):
    assert (batch(line), message in batch.err, Path("out.jsonl").exists()) == (2, True, False)
