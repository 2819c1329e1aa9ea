import json

import pytest

from handrail.cli.main import run

PERSON = json.dumps(
    {"properties": {"age": {"type": "integer", "minimum": 0, "maximum": 120}, "tags": {"uniqueItems": True}}}
)


@pytest.fixture
def check(capsys):
    def call(*arguments):
        status = run(["check", *arguments])
        return status, json.loads(capsys.readouterr().out)

    return call


def test_each_keyword_is_judged(check):
    schema = {
        "type": "object",
        "properties": {"a": {"format": "email"}, "b": {"format": "colour", "then": {}}},
    }
    status, report = check(json.dumps(schema))
    assert (status, report["enforcement"]) == (0, "subset")
    assert {row["pointer"]: row["enforcement"] for row in report["keywords"]} == {
        "/type": "exact",
        "/properties": "exact",
        "/properties/a/format": "subset",
        "/properties/b/format": "ignored",
        "/properties/b/then": "ignored",
    }


def test_a_refused_schema(check):
    status, report = check('{"items": {"pattern": "(a)\\\\1"}}')
    assert (status, report["enforcement"], report["keywords"][0]["pointer"]) == (
        2,
        "refused",
        "/items/pattern",
    )


@pytest.mark.parametrize(
    ("instance", "pointer", "rejected"),
    [
        ('{"age":130}', "/age", "0}"),
        ('{"tags": [1, "a", "a"]}', "/tags/2", '"]}'),
        ('{"tags": [], "age": 3}', "", '": 3}'),
    ],
)
def test_where_an_instance_is_first_rejected(check, instance, pointer, rejected):
    status, report = check(PERSON, instance)
    assert (status, report["instance"]["pointer"], report["instance"]["rejected"]) == (1, pointer, rejected)
    assert ("order" in report["instance"]["note"]) == (pointer == "")


def test_an_instance_in_a_file_and_a_schema_in_two(check, tmp_path):
    (tmp_path / "person.json").write_text(PERSON)
    (tmp_path / "ann.yaml").write_text("age: 30\ntags: [a, b]")
    status, report = check(
        '{"$ref": "urn:p"}', f"{tmp_path}/ann.yaml", "--document", f"urn:p={tmp_path}/person.json"
    )
    assert (status, report["enforcement"], report["instance"]) == (0, "exact", {"accepted": True})
