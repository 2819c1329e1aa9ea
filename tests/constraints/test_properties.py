"""Generated schemas, budgets and seeds, judged by the `jsonschema` package."""

import itertools
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import handrail
from tests.constraints.strategies import SCHEMAS, VALUES
from tests.helpers import smallest_budget

many = settings(max_examples=300, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def model():
    with handrail.load("test:random") as loaded:
        yield loaded


def spellings(value):
    """With the keys of every object in every order."""
    if isinstance(value, dict):
        members = [
            [f"{json.dumps(k, ensure_ascii=False)}: {text}" for text in spellings(v)]
            for k, v in value.items()
        ]
        return [
            "{" + ", ".join(o) + "}"
            for each in itertools.product(*members)
            for o in itertools.permutations(each)
        ]
    if isinstance(value, list):
        return ["[" + ", ".join(each) + "]" for each in itertools.product(*map(spellings, value))]
    return [json.dumps(value, ensure_ascii=False)]


@pytest.mark.slow
@many
@given(SCHEMAS, st.lists(VALUES, min_size=8, max_size=8))
def test_exactly_the_valid_values_are_accepted(schema, values):
    validator = Draft202012Validator(schema)
    try:
        constraint = handrail.compile(schema)
    except handrail.ConstraintError:
        assert not any(map(validator.is_valid, values))
        return
    for value in values:
        assert any(map(constraint.accepts, spellings(value))) == validator.is_valid(value), value


@many
@given(SCHEMAS, st.integers(0, 40), st.integers(0, 1000))
def test_every_answer_is_valid_within_its_budget(model, schema, spare, seed):
    try:
        constraint = handrail.compile(schema)
    except handrail.ConstraintError:
        return
    budget = smallest_budget(model, constraint) + spare
    result = model.ask("Go.", constraint, max_tokens=budget, temperature=2, seed=seed)
    Draft202012Validator(schema).validate(result.value)
    assert result.usage.output_tokens == len(result.token_ids) <= budget
    assert constraint.accepts(result.text)
    uncut = model.ask("Go.", constraint, max_tokens=budget, temperature=2, seed=seed, on_budget="cut")
    if uncut.finish_reason == "stop" and uncut.usage.output_tokens + 12 <= budget:
        assert result.token_ids == uncut.token_ids
    assert result.shortened or uncut.finish_reason != "stop" or result.text == uncut.text


ATOMS = st.sampled_from(
    [
        "a",
        "b",
        "é",
        ".",
        r"\d",
        r"\w",
        r"\W",
        "[^a]",
        "[ab]",
        r"\b",
        "^",
        "$",
        " ",
        "(?i:A)",
        "(?<=a)",
        "(?<!b)",
    ]
)
REGEXES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=3).map("".join),
        st.tuples(inner, inner).map(lambda pair: f"(?:{pair[0]}|{pair[1]})"),
        st.tuples(inner, st.sampled_from(["*", "+?", "?", "{2}", "{1,3}"])).map(
            lambda pair: f"(?:{pair[0]}){pair[1]}"
        ),
        st.tuples(st.sampled_from("=!"), inner).map(lambda pair: f"(?{pair[0]}{pair[1]})"),
    ),
    max_leaves=7,
)
TEXTS = ["".join(chars) for n in range(4) for chars in itertools.product("ab1é \n", repeat=n)]


@pytest.mark.slow
@settings(many, max_examples=100)
@given(REGEXES, st.integers(0, 6))
def test_a_regex_means_what_it_does_in_python(model, pattern, spare):
    matches = [text for text in TEXTS if re.fullmatch(pattern, text)]
    try:
        constraint = handrail.compile(handrail.Regex(pattern))
    except handrail.ConstraintError:
        assert not matches
        return
    assert [text for text in TEXTS[::3] if constraint.accepts(text)] == [
        t for t in TEXTS[::3] if t in matches
    ]
    least = smallest_budget(model, constraint)
    assert all(least <= max(1, len(text.encode())) for text in matches)
    assert re.fullmatch(pattern, model.ask("Go.", constraint, max_tokens=least + spare).value)
