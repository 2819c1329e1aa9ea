import pytest

from handrail.batch.scoring import MISSING, Score, marks


@pytest.mark.parametrize(
    ("name", "accepted", "value", "right"),
    [
        ("a", ["x", "New York"], {"a": " new YORK "}, True),
        ("a", [["x", "y"]], {"a": ["Y", "x", "x"]}, True),
        ("a", [["x", "y"]], {"a": ["x"]}, False),
        ("a", ["New\xa0York"], {"a": "New  York"}, True),
        ("a", [None], {"a": None}, True),
        ("a", [None], {"a": "null"}, False),
        ("a", [None], {}, True),
        ("a", ["x"], {}, False),
        ("a", [None], MISSING, False),
        ("a", [True], {"a": 1}, False),
        ("a", [1], {"a": 1.0}, True),
        ("a", ["1"], {"a": 1}, True),
        ("a", ["007"], {"a": 7}, False),
        ("a", ["$1,200.50"], {"a": 1200.5}, True),
        ("a", ["$86"], {"a": "€86"}, False),
        ("a", ["April 13, 2024"], {"a": "2024-04-13"}, True),
        ("a", ["April 13"], {"a": "2024-04-13"}, False),
        ("a", ["'=A1"], {"a": "=A1"}, True),
        ("/a/0/b~1c", [{"k": "V"}], {"a": [{"b/c": {"k": "v"}}]}, True),
        ("", ["yes"], "Yes", True),
        ("a", ["yes"], "yes", False),
    ],
)
def test_marks(name, accepted, value, right):
    assert marks({name: accepted}, value)[name].right is right


def test_the_summary_sets_the_score_beside_that_of_null_everywhere():
    score = Score()
    for mark in marks({"a": [1], "b": [2], "c": [None, 3], "d": [4]}, {"a": 1, "b": 0, "c": 3}).values():
        score.add(mark)
    assert score.summary() == (
        "Field accuracy: 0.500 on 4 fields; 0.333 on the 3 whose gold is not null. "
        "Null everywhere would score 0.250."
    )
