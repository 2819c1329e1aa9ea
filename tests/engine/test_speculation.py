"""Drafts of every kind save passes and change nothing. Fields side by side stay valid."""

import dataclasses
import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handrail
from handrail import Regex
from handrail.api.model import client_of
from handrail.backends.protocol import Limits
from handrail.backends.random import RandomBackend
from handrail.engine.loop import Engine
from tests.helpers import SMALL_MODEL, Spy, computed, record, request_for, run

FLAGS = record(**{name: {"type": "boolean"} for name in "abcdef"})
MIXED = record(name={"type": "string"}, size={"enum": ["s", "m", "l"]}, tags={"type": "array", "maxItems": 2})
LETTERS = Regex("[a-z]{60}")


class Blurred(RandomBackend):
    """The random model, except that it is wrong about every third token."""

    def forward(self, batch):
        logits = super().forward(batch)
        logits[[batch.positions[row] % 3 == 0 for row in batch.logit_rows]] *= -1
        return logits


def answers(specs, pass_cost, draft=None, capacity=999, pass_tokens=256):
    backend = RandomBackend(capacity)
    backend.limits = Limits(capacity, capacity, pass_tokens, 999, pass_cost)
    engine = Engine(backend, draft)
    outputs = run(engine, [request_for(backend, [1, 2, n % 2], **spec) for n, spec in enumerate(specs)])
    engine.clear_cache()
    assert backend.held_tokens == 0
    assert draft is None or engine._speculator._draft_model._cache.pinned == 0
    return outputs


@pytest.mark.slow
@given(
    specs=st.lists(
        st.fixed_dictionaries(
            {
                "constraint": st.sampled_from([None, FLAGS, MIXED, Regex("(ab|cd|e)*x")]),
                "temperature": st.sampled_from([0, 1]),
                "seed": st.integers(0, 99),
                "max_tokens": st.integers(75, 90),
                "logprobs": st.sampled_from([None, 1]),
                "prediction": st.sampled_from([None, '{"a": true, "b": false, "c"']),
                "banned_strings": st.sampled_from([[], ["abcd"]]),
            }
        ),
        min_size=1,
        max_size=3,
    ),
    draft=st.sampled_from([None, RandomBackend, Blurred]),
    sizes=st.sampled_from([(999, 256), (100, 256), (150, 7)]),
)
def test_no_draft_changes_an_answer(specs, draft, sizes):
    guessed = answers(specs, 60, draft and draft(sizes[0] // 2), *sizes)
    plain = answers(specs, 0, None, *sizes)
    assert [each.tokens for each in guessed] == [each.tokens for each in plain]
    assert not any(each.usage.accepted_draft_tokens + each.usage.rejected_draft_tokens for each in plain)


def test_the_options_of_a_grammar_are_tried_side_by_side_if_passes_are_dear():
    [[dear], [cheap]] = (answers([{"constraint": FLAGS}], cost) for cost in (60, 0))
    assert (cheap.usage.forward_passes, cheap.usage.rejected_draft_tokens) == (6, 0)
    assert dear.usage.forward_passes < cheap.usage.forward_passes
    assert dear.usage.rejected_draft_tokens > 0


def test_a_prediction_is_found_again_after_a_difference(model):
    plain = model.ask("Go.", LETTERS)
    predicted = model.ask("Go.", LETTERS, prediction=plain.text[:20] + "123" + plain.text[25:])
    assert predicted.tokens == plain.tokens
    assert predicted.usage.forward_passes < 16
    assert predicted.usage.accepted_draft_tokens > 44


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_draft_model_foresees_sampled_tokens_too(temperature):
    with handrail.load("test:random", draft="test:random") as model:
        usage = model.ask("Go.", max_tokens=60, ignore_eos=True, temperature=temperature).usage
    assert (usage.forward_passes < 15, usage.rejected_draft_tokens) == (True, 0)


def test_a_draft_model_that_is_wrong_is_seldom_asked_and_one_that_fails_is_left_out():
    spec = {"max_tokens": 160, "ignore_eos": True}
    [plain], draft = answers([spec], 0), Spy(RandomBackend(999))
    draft.after = lambda batch, logits: -logits
    assert answers([spec], 0, draft)[0].tokens == plain.tokens
    assert len(draft.passes) < 30
    backend, draft.before = RandomBackend(999), lambda batch: 1 / 0
    assert run(Engine(backend, draft), [request_for(backend, [1, 2, 0], **spec)])[0].tokens == plain.tokens


def test_a_real_draft_model_must_share_the_vocabulary(smol):
    with pytest.raises(handrail.ModelError, match="another vocabulary"):
        handrail.load("test:random", draft=SMALL_MODEL)
    with handrail.load(SMALL_MODEL, draft=SMALL_MODEL, context_tokens=512) as model:
        assert model.ask("Describe the sea.", max_tokens=30).usage.accepted_draft_tokens > 12


@given(
    schema=st.sampled_from(
        [
            FLAGS,
            MIXED,
            MIXED | {"required": ["size"]},
            {"properties": FLAGS["properties"], "type": "object", "minProperties": 2, "maxProperties": 3},
            FLAGS | {"not": {"properties": {"a": {"const": True}, "b": {"const": True}}}},
            {
                "$ref": "#/$defs/n",
                "$defs": {"n": record(**{"a/%b": {}, "next": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}})},
            },
            {"type": "string"},
        ]
    ),
    options=st.sampled_from(
        [{}, {"logprobs": 1}, {"logprobs": 1, "logprobs_mode": "sampled"}, {"banned_strings": "xy"}]
    ),
    budget=st.integers(70, 140),
    seed=st.integers(0, 999),
)
def test_fields_side_by_side_are_valid_and_counted(schema, options, budget, seed):
    backend, prompt = Spy(RandomBackend(9999)), list(range(40))
    job = request_for(
        backend, prompt, schema, parallel_fields=True, max_tokens=budget, temperature=1, seed=seed, **options
    )
    assert bool(job.strategies) == (schema != {"type": "string"})
    [output] = run(Engine(backend), [job])
    jsonschema.validate(json.loads(b"".join(token.data for token in output.tokens)), schema)
    assert output.usage.output_tokens <= budget
    assert output.usage.forward_passes == len(backend.passes)
    sampled = output.usage.output_tokens - output.usage.forced_tokens
    assert sampled <= sum(len(batch.logit_rows) for batch in backend.passes)
    if options == {"logprobs": 1}:  # Then the parent has the model score each token that it copied.
        assert output.usage.output_tokens == backend.rows_for(prompt, output, forced=True)
    assert all(bool(token.score) == ("logprobs" in options) for token in output.tokens)
    assert computed(output.usage) == sum(
        position < 40 for batch in backend.passes for position in batch.positions
    )


def test_fields_side_by_side_share_their_passes(smol):
    @dataclasses.dataclass
    class Person:
        first_name: str
        city: str
        employer: str

    asked = "Ana lives in Leeds, and works for Acme. Describe her as JSON.", Person
    plain, parallel = smol.ask(*asked), smol.ask(*asked, parallel_fields=True)
    assert (parallel.value.first_name, parallel.value.city.strip()) == ("Ana", "Leeds")
    assert parallel.usage.forward_passes < plain.usage.forward_passes
    assert smol.tokenizer.decode(parallel.token_ids) == parallel.text


def test_a_job_with_children_can_be_cancelled_or_time_out(model):
    schema = record(**{name: {"type": "string", "minLength": 9000} for name in "ab"})
    job = model.submit("Go.", schema, parallel_fields=True, max_tokens=20_000)
    job.cancel()
    assert job.result().finish_reason == "cancelled"
    assert (
        model.ask("Go.", schema, parallel_fields=True, max_tokens=20_000, timeout=0.01).finish_reason
        == "timeout"
    )
    assert client_of(model).stats.held_tokens == 0
