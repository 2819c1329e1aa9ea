"""The engine, stepped by hand on the random model."""

import json
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handrail
from handrail.backends.protocol import Limits
from handrail.backends.random import RandomBackend
from handrail.engine import scheduler
from handrail.engine.loop import Engine
from tests.helpers import Spy, computed, job_for, onnx_backend, run


def text(seed, length):
    return random.Random(seed).choices(range(97, 123), k=length)


def setup(capacity=24_576):
    backend = Spy(RandomBackend(capacity))
    return backend, Engine(backend)


def endless(backend, prompt, **options):
    return job_for(
        backend, prompt, handrail.Regex("[a-z]{5000}"), **{"max_tokens": 5000, "on_budget": "cut", **options}
    )


def test_siblings_read_their_text_once_and_a_later_question_reads_none_of_it():
    backend, engine = setup()
    outcomes = run(engine, [job_for(backend, text(0, 700) + [n] * 10, max_tokens=1) for n in range(8)])
    assert backend.tokens_computed == 700 + 8 * 10
    assert [outcome.usage.cached_tokens for outcome in outcomes] == [0] + [700] * 7
    [later] = run(engine, [job_for(backend, [*text(0, 700), 99], max_tokens=1)])
    assert (later.usage.cached_tokens, backend.tokens_computed) == (700, 781)


def test_prompt_and_answer_tokens_share_a_pass():
    backend, engine = setup()
    engine.add([answering := endless(backend, text(0, 5))])
    engine.step()
    engine.add([job_for(backend, text(1, 2000))])
    for _ in range(3):
        engine.step()
    assert answering.output_tokens == 4
    assert [len(batch) for batch in backend.passes[1:]] == [256] * 3


def test_forced_tokens_cost_no_pass():
    backend, engine = setup()
    choice = handrail.Regex("It is (a|b), and then (c|d) at the very end")
    [outcome] = run(engine, [job_for(backend, text(0, 9), choice)])
    assert outcome.usage.forward_passes == len(backend.passes) == 2
    assert outcome.usage.output_tokens - outcome.usage.forced_tokens == 2
    assert bytes(outcome.token_ids).endswith(b" at the very end")


def test_an_answer_that_is_all_forced_needs_only_its_prompt_read():
    backend, engine = setup()
    [outcome] = run(engine, [job_for(backend, text(0, 9), {"const": [1, "a"]})])
    assert json.loads(bytes(outcome.token_ids)) == [1, "a"]
    assert backend.tokens_computed == outcome.usage.prompt_tokens == 9


@pytest.mark.parametrize("crowd", ["one submission", "many submissions", "long prompt"])
def test_a_short_job_starts_within_a_few_passes(crowd):
    backend, engine = setup()
    jobs = [endless(backend, text(0, 600) + text(n, 20)) for n in range(300)]
    waves = {"one submission": [jobs], "many submissions": [[each] for each in jobs]}
    for wave in waves.get(crowd, [[endless(backend, text(0, 20_000))]]):
        engine.add(wave)
        engine.step()
    engine.add([short := job_for(backend, text(1, 40), max_tokens=1)])
    for _ in range(3):
        engine.step()
    assert short.future.result(0).finish_reason == "length"


def test_a_short_job_starts_even_when_long_answers_fill_the_pool():
    backend, engine = setup(1000)
    engine.add([endless(backend, text(n, 10)) for n in range(10)])
    while backend.held_tokens < 990:
        engine.step()
    engine.add([short := job_for(backend, text(11, 200), max_tokens=1)])
    for _ in range(3):
        engine.step()
    assert short.future.result(0).usage.output_tokens == 1


def test_a_stream_of_short_jobs_does_not_starve_a_long_one():
    backend, engine = setup(3000)
    engine.add([long := job_for(backend, text(0, 2900), max_tokens=5)])
    for n in range(80):
        engine.add([job_for(backend, text(n + 1, 300), max_tokens=3)])
        engine.step()
    assert long.future.result(0).usage.output_tokens == 5


def test_an_endless_run_of_calls_reuses_cells_and_keeps_what_is_in_use():
    backend, engine = setup(400)
    for call in range(60):
        favourite, _ = run(
            engine, [job_for(backend, text(seed, 100), max_tokens=4) for seed in (-1, call + 2)]
        )
        assert call == 0 or favourite.usage.cached_tokens == 99
    engine.clear_cache()
    assert backend.held_tokens == 0


@given(
    capacity=st.integers(43, 200),
    pass_tokens=st.sampled_from([4, 16, 256]),
    specs=st.lists(
        st.tuples(*map(st.integers, (0, 0, 1, 3, 0), (2, 25, 14, 60, 6)), st.none() | st.integers(0, 30)),
        min_size=1,
        max_size=14,
    ),
)
def test_any_mix_gives_the_solo_answers_and_a_ledger_that_balances(capacity, pass_tokens, specs):
    """A spec: text, its length, question length, max_tokens, steps to the next job, passes to a cancel."""
    backend = Spy(RandomBackend(capacity))
    backend.limits = Limits(capacity, capacity, pass_tokens, 100)
    engine, pattern = Engine(backend), handrail.Regex("([ab]{3}, and )*end")

    def make(n):
        seed, shared, own, budget, *_ = specs[n]
        prompt = text(seed, shared) + text(n % 5, own)
        return job_for(
            backend, prompt, pattern if n % 2 else None, max_tokens=budget, temperature=n % 3, seed=n
        )

    def plan(now, planned=engine._scheduler.plan):
        made = planned(now)
        prompt_rows.extend(n < each.prompt_length for each, rows in made.computed.items() for n in rows)
        guessed = [branch.tokens for branches in made.drafts.values() for branch in branches]
        assert len(made.batch) == sum(map(len, [*made.computed.values(), *guessed]))
        return made

    prompt_rows, engine._scheduler.plan = [], plan
    jobs = list(map(make, range(len(specs))))
    for n, each in enumerate(jobs):
        engine.add([each])
        for _ in range(specs[n][4]):
            engine.step()
            for other, spec in zip(jobs[:n], specs, strict=False):
                other.cancelled = spec[5] is not None and other.forward_passes > spec[5]
    run(engine, [])
    engine.clear_cache()
    assert backend.held_tokens == 0

    for n, each in enumerate(jobs):
        outcome, [solo] = each.future.result(0), run(setup(capacity)[1], [make(n)])
        assert outcome.usage.output_tokens == len(outcome.token_ids) <= specs[n][3]
        cancelled = outcome.finish_reason == "cancelled"
        assert outcome.token_ids == solo.token_ids[: len(outcome.token_ids) if cancelled else None]
        assert cancelled or outcome.finish_reason == solo.finish_reason != "error"
    assert sum(prompt_rows) == sum(computed(each.future.result(0).usage) for each in jobs)


def test_the_ledger_is_exact_through_preemption_and_cancelling(monkeypatch):
    monkeypatch.setattr(scheduler.Scheduler, "_draft", lambda *_: None)
    backend, engine = setup(700)
    engine.add([cut := job_for(backend, text(9, 600))])
    engine.step()
    cut.cancelled = True
    outcomes = run(engine, [endless(backend, text(n, 100), max_tokens=300) for n in range(4)])
    assert cut.future.result(0).usage.prompt_tokens == 256
    assert sum(outcome.usage.recomputed_tokens for outcome in outcomes) > 0
    prompt_rows = sum(position < 100 for batch in backend.passes[1:] for position in batch.positions)
    assert prompt_rows == sum(computed(outcome.usage) for outcome in outcomes)


def test_a_job_with_a_slow_constraint_sits_out_passes_while_others_run():
    backend, engine = setup()
    engine.add([slow := endless(backend, [1]), quick := job_for(backend, [2], max_tokens=9)])
    engine.step()
    slow.rests_until = math.inf
    while not quick.future.done():
        engine.step()
    assert slow.forward_passes == 1
    engine.step()
    assert slow.forward_passes == 2


def test_drafts_save_passes_and_change_nothing(monkeypatch):
    def answer():
        backend, engine = setup()
        return run(engine, [job_for(backend, text(0, 9), handrail.Regex("[ab]{200}"))])[0]

    drafted = answer()
    monkeypatch.setattr(scheduler.Scheduler, "_draft", lambda *_: None)
    plain = answer()
    assert drafted.token_ids == plain.token_ids
    saved = plain.usage.forward_passes - drafted.usage.forward_passes
    assert 0 < saved <= drafted.usage.accepted_draft_tokens <= saved + 1  # The last token saves no pass.


def test_a_timeout_covers_the_wait():
    backend, engine = setup(1000)
    engine.add([endless(backend, text(0, 900)), waiting := job_for(backend, text(1, 900), timeout=1e-9)])
    engine.step()
    outcome = waiting.future.result(0)
    assert (outcome.finish_reason, outcome.usage.forward_passes, computed(outcome.usage)) == ("timeout", 0, 0)


def test_a_backend_exception_fails_the_jobs_of_that_pass_only():
    backend, engine = setup(1000)
    engine.add(
        [doomed := job_for(backend, text(0, 900)), behind := job_for(backend, text(0, 901), max_tokens=5)]
    )
    engine.step()
    backend.before = lambda batch: 1 / 0
    engine.step()
    assert "ZeroDivisionError" in str(doomed.future.result(0).failure)
    backend.before = lambda batch: None
    run(engine, [])
    [solo] = run(setup()[1], [job_for(backend, text(0, 901), max_tokens=5)])
    assert behind.future.result(0).token_ids == solo.token_ids
    engine.clear_cache()
    assert backend.held_tokens == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_logits_fail_their_own_job_at_once(bad):
    backend, engine = setup()

    def spoil(batch, logits):
        logits[[batch.tokens[row] == 0 for row in batch.logit_rows], 7] = bad
        return logits

    backend.after = spoil
    spoiled, fine = run(engine, [endless(backend, [1, 0]), endless(backend, [1, 2], max_tokens=5)])
    assert (spoiled.finish_reason, spoiled.usage.forward_passes) == ("error", 1)
    assert "NaN" in str(spoiled.failure)
    assert fine.usage.output_tokens == 5


@pytest.mark.parametrize("quantize", ["none", "int8", "int4"])
def test_nan_in_the_kv_cache_does_not_outlive_its_job(tiny_model, quantize):
    backend = onnx_backend(tiny_model(), quantize)
    engine, session = Engine(backend), backend._session
    session._embedding = session._embedding.copy()
    session._embedding[66] = np.nan
    [before] = run(engine, [job_for(backend, [70], max_tokens=4)])
    [spoiled] = run(engine, [job_for(backend, [70, 71, 66], max_tokens=4)])
    [after] = run(engine, [job_for(backend, [70], max_tokens=4)])
    assert spoiled.finish_reason == "error"
    assert after.token_ids == before.token_ids
