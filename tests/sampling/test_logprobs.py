import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handrail
from handrail import Regex
from handrail.backends.protocol import Limits
from handrail.backends.random import RandomBackend
from handrail.engine.loop import Engine
from tests.helpers import SMALL_MODEL, Spy, ids_of, read_all, request_for, run

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

STORY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "year": {"type": "integer"}},
    "required": ["story", "year"],
    "additionalProperties": False,
}


def log_softmax(logits):
    return logits - np.logaddexp.reduce(np.float64(logits), axis=1, keepdims=True)


@pytest.mark.parametrize(("quantize", "mean", "worst"), [("none", 1e-4, 1e-3), ("int8", 0.3, 1.5)])
def test_they_match_transformers_within_the_documented_tolerance(quantize, mean, worst):
    with handrail.load(SMALL_MODEL, quantize=quantize, kv_cache="f32", context_tokens=512) as model:
        result = model.ask("Tell a long story.", STORY, max_tokens=16, logprobs=20, prompt_logprobs=5)
    assert result.shortened
    tokens = [*result.prompt_logprobs, *result.tokens]
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    with torch.no_grad():
        rows = log_softmax(reference(torch.tensor([[token.id for token in tokens]])).logits[0].numpy())
    pairs = zip(rows, tokens[1:], strict=False)
    errors = [abs(row[each.id] - each.logprob) for row, token in pairs for each in (token, *token.top)]
    assert tokens[0].logprob is None
    assert [len(token.top) for token in (tokens[1], tokens[-1])] == [5, 20]
    assert np.mean(errors) < mean
    assert np.quantile(errors, 0.99) < worst


@given(
    constraint=st.sampled_from([None, STORY, {"const": "all forced"}, Regex("(ab |ba ){2,30}and the end")]),
    sizes=st.tuples(st.integers(1, 30), st.integers(25, 50), st.sampled_from([3, 16, 256])),
    seed=st.integers(0, 99),
    banned=st.sampled_from([[], ["ab ab", "b b"]]),
)
def test_every_token_is_scored_by_the_logits_before_it(constraint, sizes, seed, banned):
    """Through forced runs, drafts, a shared prompt, preemption and tokens that are taken back."""
    length, budget, pass_tokens = sizes
    backend, prompt = RandomBackend(90), [(seed + n) % 256 for n in range(length)]
    backend.limits = Limits(90, 90, pass_tokens, 100)
    engine, options = (
        Engine(backend),
        {"max_tokens": budget, "temperature": seed % 2, "banned_strings": banned},
    )
    requests = [
        request_for(backend, prompt, constraint, logprobs=2, prompt_logprobs=0, seed=n, **options)
        for n in (0, 1)
    ]
    plain, *outputs = run(engine, [request_for(backend, prompt, constraint, seed=0, **options), *requests])
    assert ids_of(plain) == ids_of(outputs[0])
    engine.clear_cache()
    assert backend.held_tokens == 0
    for request, output in zip(requests, outputs, strict=True):
        ids = prompt + ids_of(output)
        rows = log_softmax(read_all(RandomBackend(256), ids))
        scores = [*request.prompt_scores, *(token.score for token in output.tokens)]
        assert [score.logprob for score in scores] == pytest.approx(
            rows[range(len(ids) - 1), ids[1:]], abs=1e-5
        )
        assert [id_ for id_, _ in scores[-1].top] == np.argsort(-rows[-2])[:2].tolist()
        assert 0 <= output.usage.cached_tokens <= output.usage.prompt_tokens == length


def test_a_job_that_asks_for_none_gets_no_extra_logits_and_no_extra_pass():
    def rows_of_each_pass(**options):
        backend = Spy(RandomBackend(99))
        run(Engine(backend), [request_for(backend, [1, 2, 3], Regex("It is (a|b), then"), **options)])
        return [len(batch.logit_rows) for batch in backend.passes]

    assert rows_of_each_pass() == rows_of_each_pass(logprobs=5, logprobs_mode="sampled") == [1]
    assert rows_of_each_pass(logprobs=0) == [7, 6]


def test_what_was_not_left_to_chance_is_certain_in_sampled_mode(model):
    result = model.ask("Go.", Regex("x[ab]"), logprobs=3, logprobs_mode="sampled")
    assert [(token.logprob, [each.id for each in token.top]) for token in result.tokens] == [
        (0, [id_]) for id_ in result.token_ids
    ]


def test_a_prompt_can_be_scored_alone(model):
    result = model.ask([5, 6, 7], max_tokens=0, prompt_logprobs=1)
    assert (result.token_ids, [token.id for token in result.prompt_logprobs]) == ([], [5, 6, 7])
