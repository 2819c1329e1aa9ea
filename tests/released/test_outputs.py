"""Seeded answers of `test:random`, for each way of decoding. `outputs.jsonl` holds what they must be.

A line there changes only in a commit that corrects or improves that way of decoding, and says so. To write
the lines of some cases: python -m tests.released.test_outputs CASE...
"""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import pytest

import handrail
from handrail import Ask, Choice, Grammar, Regex
from tests.helpers import record

PINNED = Path(__file__).with_name("outputs.jsonl")
TEXT = "Ana keeps a garden in Rome, and paid 41 euros for a lamp."
CALLER = record(
    name={"type": ["string", "null"], "maxLength": 4},
    city={"enum": ["Rome", "Romford", "Oslo", None]},
    angry={"type": "boolean"},
    euros={"type": "integer", "minimum": 0, "maximum": 99},
)
WORDS = {"type": "array", "items": {"type": "string", "pattern": "^[a-c ]{2,30}$"}, "minItems": 2}
SAMPLED = {"temperature": 1, "seed": 7}
SCORED = {"confidence": True, "logprobs": 1}

# name: (constraint, the options of each of its questions, the options of `load`)
CASES = {
    "greedy": (None, [{"max_tokens": 12, "logprobs": 2, "prompt_logprobs": 0}], {}),
    "sampled": (None, [{"max_tokens": 12, "n": 2, "confidence": True, **SAMPLED}], {}),
    "truncated": (
        CALLER,
        [{"top_k": 40, "top_p": 0.9, "min_p": 0.01, "typical_p": 0.95, "logprobs": 1, **SAMPLED}],
        {},
    ),
    "sampled logprobs": (CALLER, [{"logprobs": 2, "logprobs_mode": "sampled", **SAMPLED}], {}),
    "penalties": (
        Regex("[a-d]{20}"),
        [
            {
                "repetition_penalty": 1.5,
                "frequency_penalty": 0.5,
                "presence_penalty": 1,
                "logit_bias": {"ab": 2},
            }
        ],
        {},
    ),
    "stop and prefix": (Regex("[a-c]{0,80}"), [{"stop": "caa", "prefix": ["ba", "ca"], "min_tokens": 9}], {}),
    "banned strings": (Regex("[a-c]{40}"), [{"banned_strings": ["abc", "cc"], **SCORED, **SAMPLED}], {}),
    "budget": (WORDS, [{"max_tokens": 15, **SCORED}, {"max_tokens": 12, "on_budget": "cut"}], {}),
    "loop guard": ({"type": "string"}, [{"logit_bias": {120: 50}, "max_tokens": 200}], {}),
    "grammars": (Grammar('root ::= "(" root ")" | [a-c]+'), [{"max_tokens": 16, **SAMPLED}], {}),
    "thinking": (CALLER, [{"think": 8, **SCORED, **SAMPLED}, {"think": 8, "careful": True}], {}),
    "confidence": (CALLER, [SCORED, SCORED | SAMPLED], {}),
    "whole_options": (CALLER, [{"whole_options": True}, {"whole_options": True, **SCORED, **SAMPLED}], {}),
    "whole_options of a choice": (Choice(["1", "10", "yes"]), [{"whole_options": True, **SCORED}], {}),
    "grounded": (CALLER, [{"grounded": True}, {"grounded": True, **SCORED, **SAMPLED}], {}),
    "grounded nulls": (
        record(a={"type": ["string", "null"], "maxLength": 1}, b={"enum": ["x", "y", None]}),
        [{"grounded": True, "temperature": 1, "seed": seed, **SCORED} for seed in (0, 3)],
        {},
    ),
    "careful": (WORDS, [{"careful": True, "max_tokens": 24, "n": 2, **SCORED, **SAMPLED}], {}),
    "particles": (
        CALLER,
        [{"particles": 4, "seed": 7, **SCORED}, {"particles": 3, "temperature": 0, "grounded": True}],
        {},
    ),
    "parallel_fields": (
        CALLER,
        [{"parallel_fields": True, "n": 2, **SAMPLED}, {"parallel_fields": True, "careful": True, **SCORED}],
        {},
    ),
    "describe_schema": (CALLER, [{"describe_schema": True}], {}),
    "n-gram drafts": (Regex("[ab]{80}"), [{}], {}),
    "prediction": (CALLER, [{"prediction": '{"name": null, "city": "Rome", "angry": true'}], {}),
    "draft model": (CALLER, [{}, SAMPLED, {"careful": True}], {"draft": "test:random"}),
    "preemption": (
        Regex("[a-z]{70}"),
        [{"temperature": 1, "seed": seed} for seed in range(4)],
        {"context_tokens": 220, "draft": "test:random"},
    ),
}


def answers(case):
    constraint, questions, load_options = CASES[case]
    # The engine holds back a request whose step took long, which would change the counts of passes.
    with (
        patch.object(time, "thread_time", lambda: 0.0),
        handrail.load("test:random", **load_options) as model,
    ):
        results = model.context(TEXT).ask_all(Ask("Who?", constraint, **options) for options in questions)
    return json.loads(json.dumps(list(map(_described, results))))


def _described(result):
    tokens = [*(result.prompt_logprobs or ())[-4:], *result.tokens]
    chances = [(token.logprob, token.legal_mass, *(each.logprob for each in token.top)) for token in tokens]
    ratings = result.confidence or {}
    options = [chance for rating in ratings.values() for chance in (rating.options or {}).values()]
    numbers = [result.drift, *ratings.values(), *options, *(each for group in chances for each in group)]
    return {
        "ids": result.token_ids,
        "forced": "".join(str(int(token.forced)) for token in result.tokens),
        "alternatives": [each.id for token in tokens for each in (*token.top, token.wanted) if each],
        "ending": [result.finish_reason, result.stop_string, result.error, result.shortened],
        "thinking": result.thinking,
        "unsupported": result.unsupported,
        "rated": list(ratings),
        "usage": {name: count for name, count in asdict(result.usage).items() if "seconds" not in name},
        "numbers": [round(number, 5) for number in numbers if number is not None],
    }


def _pinned():
    return dict(map(json.loads, PINNED.read_text().splitlines()))


@pytest.mark.parametrize("case", CASES)
def test_an_answer_is_as_it_was_released(case):
    for found, pinned in zip(answers(case), _pinned()[case], strict=True):
        assert found == pinned | {"numbers": pytest.approx(pinned["numbers"], abs=1e-4)}


if __name__ == "__main__":
    lines = _pinned() | {case: answers(case) for case in sys.argv[1:]}
    PINNED.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in lines.items()))
