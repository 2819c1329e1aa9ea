"""Gold from a table, as people correct it and spreadsheets save it."""

import csv
import json
from pathlib import Path

import pytest

import handrail
from handrail.errors import InputError
from handrail.evaluation.arguments import inputs_of
from handrail.evaluation.dataset import Dataset
from tests.evaluating import job_fixture  # noqa: F401
from tests.helpers import record

TEXT, NUMBER = {"type": ["string", "null"]}, {"type": ["number", "null"]}
DATE = TEXT | {"format": "date"}
QUESTIONS = [
    {"id": "mood", "prompt": "Mood?", "choice": ["calm", "angry"]},
    {"id": "case", "prompt": "Case?", "schema": record(name=TEXT, amount=NUMBER)},
]
CLEAN = "id,mood,case.name,case.amount\n007,calm,Zoë,12.5\n008,angry,,\n"
EXPECTED = {
    "007": [{"": ["calm"]}, {"name": ["Zoë"], "amount": [12.5]}],
    "008": [{"": ["angry"]}, {"name": [None], "amount": [None]}],
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(table, questions=QUESTIONS, ids=("007", "008"), name="gold.csv", **options):
    """The gold of each question by record, and the warnings."""
    if table is not None:
        Path(name).write_bytes(table.encode() if isinstance(table, str) else table)
    with (
        inputs_of([{"id": id_, "text": "A call."} for id_ in ids], questions, "") as (source, task),
        Dataset(source, task, name, **options) as dataset,
    ):
        gold = {each.record.id: [question.gold for question in each.questions] for each in dataset}
        return gold, " ".join(dataset.warnings)


def accepted(cell, schema):
    with Path("gold.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "mood", "q.a"], ["007", "calm", cell]])
    gold, warnings = read(None, [QUESTIONS[0], {"id": "q", "prompt": "?", "schema": record(a=schema)}])
    return gold["007"][1].get("a"), warnings


@pytest.mark.parametrize(
    ("cell", "schema", "values"),
    [
        ("", TEXT, [None]),
        ("  ", NUMBER, [None]),
        ("NULL", NUMBER, [None]),
        ("?", TEXT, None),
        ("\\?", TEXT, ["?"]),
        ("NYC || New York", TEXT, ["NYC", "New York"]),
        ("5 ||", NUMBER, [5, None]),
        ("a \\|| b", TEXT, ["a || b"]),
        ("'=SUM(A1)", TEXT, ["=SUM(A1)"]),
        ("'-5", NUMBER, [-5]),
        ("'Tis", TEXT, ["'Tis"]),
        ("$1,200.50", NUMBER, [1200.5]),
        ("WAHR", {"type": "boolean"}, [True]),
        ("no", {"type": "boolean"}, [False]),
        ("Late ", {"enum": ["late", "lost"]}, ["late"]),
        ("13/04/2024", DATE, ["2024-04-13"]),
        ("April 13, 2024", DATE, ["2024-04-13"]),
        ("42", {"type": "string", "pattern": "^[0-9]{4}$"}, ["0042"]),
        ('["a", "b"]', {"type": "array"}, [["a", "b"]]),
    ],
)
def test_what_a_cell_says(cell, schema, values):
    assert accepted(cell, schema) == (values, "")


@pytest.mark.parametrize(
    ("cell", "schema", "cause"),
    [
        ("03/04/2024", DATE, "day or the month first"),
        ("45395", DATE, "spreadsheet's number for a date"),
        ("#NAME?", TEXT, "spreadsheet's error"),
        ("4.11111E+15", TEXT, "rounded"),
        ("laet", {"enum": ["late", "lost"]}, "Did you mean 'late'"),
        ("", {"type": "boolean"}, "does not allow"),
        ("a few", NUMBER, "not of the type"),
    ],
)
def test_a_cell_in_doubt_is_named_and_not_scored(cell, schema, cause):
    values, warnings = accepted(cell, schema)
    assert values is None
    assert cause in warnings
    assert "line 2, column 'q.a'" in warnings


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("12.5", "12,5"),
        "Checked in May,,,\n,,,\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("00", ""),
        CLEAN.replace("id,mood,case.name", "ID, Mood ,Case.Name"),
        CLEAN.replace("\n008", "\nid,mood,case.name,case.amount\n008"),
        "id,error,review,mood,mood:output_tokens,case.name,case.name:confidence,case.amount\n"
        "008,,mood,angry,1,,0.5,\n007,,,calm,2,Zoë,0.9,12.5\n",
    ],
)
def test_a_table_as_it_is_really_saved(table):
    assert read(table) == (EXPECTED, "")


def test_another_encoding_is_not_guessed():
    with pytest.raises(InputError, match=r"Line 2 of gold.csv.*--gold-encoding"):
        read(CLEAN.encode("cp1252"))
    assert read(None, gold_encoding="cp1252") == (EXPECTED, "")


def test_json_lines_and_parquet_are_tables_too():
    rows = [
        {"id": "007", "mood": "calm", "case.name": "Zoë", "case.amount": 12.5},
        {"id": "008", "mood": "angry", "case.name": None, "case.amount": None},
    ]
    assert read("".join(json.dumps(row) + "\n" for row in rows), name="gold.jsonl") == (EXPECTED, "")
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(rows), "gold.parquet")
    assert read(None, name="gold.parquet") == (EXPECTED, "")


def test_a_columns_clear_dates_settle_its_others():
    asked = [{"id": "day", "prompt": "?", "schema": DATE}]
    gold, _ = read("id,day\n007,03/04/2024\n008,13/04/2024\n", asked)
    assert gold["007"] == [{"": ["2024-04-03"]}]


def test_a_column_or_id_that_matches_nothing_is_named():
    gold, warnings = read("id,mood,case.nmae\n007,calm,Zoë\n999,angry,Al\n")
    assert gold == {"007": [{"": ["calm"]}, {}]}
    assert "'case.nmae' of gold.csv matches no field, and is not scored. Did you mean 'case.name'" in warnings
    assert "The id '999' of gold.csv matches no record" in warnings


def test_only_checked_rows_count_where_there_is_such_a_column():
    assert list(read("id,checked,mood\n007,,calm\n008,x,angry\n")[0]) == ["008"]
    with pytest.raises(InputError, match=r"No row of gold\.csv is checked"):
        read("id,checked,mood\n007,no,calm\n")


def test_cells_that_a_failure_left_empty_do_not_mean_not_stated():
    gold, warnings = read("id,error,mood,case.name,case.amount\n007,case: It timed out.,calm,,\n")
    assert gold == {"007": [{"": ["calm"]}, {}]}
    assert "has an error and no value" in warnings


def test_rows_that_disagree_or_could_be_either_record_are_not_scored():
    gold, warnings = read("id,mood,case.name\n007,calm,Al\n007,angry,Al\n")
    assert (gold, "Neither is scored" in warnings) == ({"007": [{}, {"name": ["Al"]}]}, True)
    gold, warnings = read("id,mood\n7,calm\n8,calm\n", ids=["07", "007", "8"])
    assert (list(gold), "may be '007' or '07'" in warnings) == (["8"], True)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "is empty"),
        ("mood,case.name\ncalm,Al\n", "column 'id'"),
        ("id,mood,mood\n007,calm,calm\n", "two columns named 'mood'"),
        ("id,mood\n1,calm\n", "No id of gold.csv"),
        ("id,mood\n007,?\n", "No cell of gold.csv"),
    ],
)
def test_a_table_without_a_label_says_why(table, message):
    with pytest.raises(InputError, match=message):
        read(table)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl"])
def test_an_uncorrected_output_is_gold_that_the_model_gets_right(job, name):
    schema = record(
        text={"type": "string", "pattern": "^[-=+@][a-z]{2}$"},
        inner=record(flag={"type": "boolean"}, size={"enum": [None, -1, 2.5]}),
        items={"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2},
    )
    Path("q.json").write_text(json.dumps([{"id": "q", "prompt": "?", "schema": schema}]))
    Path("in.csv").write_text("id,text\n" + "".join(f"0{n},Call {n}.\n" for n in range(12)))
    Path(name).unlink(missing_ok=True)
    assert job.run(f"batch in.csv -q q.json -m test:random -o {name}") == 0
    result = handrail.evaluate("in.csv", "q.json", model="test:random", gold=name)
    assert (result.accuracy, result.cells, result.warnings) == (1, 48, ())
