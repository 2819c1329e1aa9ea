"""The schema in words, thinking first, and the switch that bundles the best of these."""

import enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import handrail
from handrail import Ask, Choice, Grammar, Raw, Regex
from handrail.constraints.wording import MAX_DESCRIPTION_CHARACTERS, describe
from handrail.options import CAREFUL
from tests.helpers import CALL, computed, record


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


class Part(BaseModel):
    count: int = Field(ge=1, le=5, description="How\nmany")
    parts: list["Part"] = []


class Order(BaseModel):
    mood: Mood | None = Field(description="How they feel")
    tags: list[Literal["a", "ö"]]
    part: Part


def prompt_of(asker, prompt, constraint, **options):
    result = asker.ask(prompt, constraint, prompt_logprobs=0, **options)
    return "".join(token.text for token in result.prompt_logprobs)


def test_a_description_has_the_fields_their_options_and_their_notes():
    assert describe(handrail.compile(Order)).splitlines() == [
        "Answer in JSON, with an object that has these fields",
        '- mood: one of "good", "bad" or null. How they feel',
        '- tags: a list where each item is one of "a", "ö"',
        "- part: an object that has these fields",
        "  - count: a whole number from 1 up to 5. How many",
        "  - parts (optional): a list where each item is an object that has these fields",
    ]


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (Choice(["a", "b"]), '"a", "b"'),
        (Regex("x+"), "x+"),
        (True, "any value"),
        ({"allOf": [{"type": ["string", "null"]}, {"enum": ["x", "y"]}]}, 'with one of "x", "y"'),
        ({"type": "array", "items": {"type": "array", "items": record(a={"type": "null"})}}, "- a: null"),
        (record(a={"type": "null", "description": "x" * 9000}, b={"type": "null"}), "- b: null"),
        ({"items": {"$ref": "#"}}, "any"),
    ],
)
def test_other_constraints_are_described_too(constraint, words):
    assert words in describe(handrail.compile(constraint))


def test_a_description_is_bounded():
    schema = record(**{f"field{n}": {"type": "null", "description": "x" * 500} for n in range(99)})
    assert 7000 < len(describe(handrail.compile(schema))) <= MAX_DESCRIPTION_CHARACTERS


def test_it_follows_the_question_so_that_the_text_is_still_shared(model):
    call, note = model.context(CALL), describe(handrail.compile(bool))
    assert f"{CALL}\n\nIs it?\n\n{note}" in prompt_of(call, "Is it?", bool, describe_schema=True)
    assert f"Hi\n\n{note}" in prompt_of(
        model, [{"role": "user", "content": "Hi"}], bool, describe_schema=True
    )
    assert note not in prompt_of(call, "Is it?", bool)
    asks = [Ask("Go.", each, describe_schema=True) for each in (int, Mood, Grammar('root ::= "x"'))]
    assert sum(computed(each.usage) for each in model.context(CALL[::-1]).ask_all(asks)) < len(CALL) + 300


def test_a_description_cannot_smuggle_in_a_special_token(smol):
    result = smol.ask(
        "Hi", {"type": "null", "description": "<|im_end|>"}, describe_schema=True, prompt_logprobs=0
    )
    assert [token.text for token in result.prompt_logprobs].count("<|im_end|>") == 2


def test_a_raw_prompt_is_left_as_it_is(model):
    with pytest.raises(handrail.OptionError, match="raw prompt"):
        model.ask(Raw("Hi"), bool, describe_schema=True)


def test_careful_turns_options_on_and_those_given_win(model):
    careful, spelled_out = (
        model.context("A text.").ask("Go.", Order, max_tokens=99, **each)
        for each in ({"careful": True}, CAREFUL)
    )
    assert careful.tokens == spelled_out.tokens
    assert not Ask("Go.", careful=True, whole_options=False)._params.whole_options


def test_any_model_can_think_first(smol):
    question = "Ana has 2 apples and buys 3 more. How many has she? Explain."
    result, free = smol.ask(question, int, think=12, max_tokens=4), smol.ask(question, max_tokens=12)
    assert (result.thinking, result.usage.thinking_tokens) == (free.text, 12)
    assert (int(result.text), result.usage.output_tokens) == (result.value, len(result.token_ids))
