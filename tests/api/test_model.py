import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import pydantic
import pytest

import handrail
from handrail import Ask, Regex
from handrail.api.model import client_of
from handrail.engine.loop import Engine
from tests.helpers import CALL, computed

ENDLESS = {"prompt": "Go", "constraint": Regex("[a-z]{20000}"), "max_tokens": 20_000}


class Party(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=30)
    kind: Literal["person", "company"]


def test_a_real_model_answers_typed_questions_about_one_text(smol):
    call = smol.context(CALL, system="You analyse support calls.")
    party, code, refund = call.ask_all(
        [
            Ask("Who is the customer? Answer as JSON.", Party, id="party"),
            Ask("Which error code does the display show?", Regex("E[0-9]{2}")),
            Ask("Was a refund promised?", bool),
        ]
    )
    assert (party.id, type(party.value), code.value, type(refund.value)) == (
        "party",
        Party,
        "E15",
        bool,
    )
    assert party.usage.forced_tokens > 0
    assert computed(refund.usage) < 20 < 500 < refund.usage.cached_tokens
    assert computed(call.ask("And the order number?", int, max_tokens=8).usage) < 20


def test_a_free_answer_ends_with_a_stop_token_that_has_no_bytes(smol):
    result = smol.ask("What is the capital of France? Answer in one sentence.")
    assert "Paris" in result.value
    assert (result.finish_reason, result.token_ids[-1], result.tokens[-1].bytes) == ("stop", 2, b"")
    assert b"".join(token.bytes for token in result.tokens).decode() == result.text


@pytest.mark.parametrize("family", ["mistral", "qwen2"])
def test_constraints_hold_on_other_tokenizers(tiny_model, family):
    schema = {"type": "object", "properties": {"e\u0301 the 日": {"enum": ["</s>", "<|im_end|>"]}}}
    schema |= {"required": list(schema["properties"]), "additionalProperties": False}
    with handrail.load(tiny_model(family)) as model:
        for result in model.ask_all([Ask("Hi", schema, temperature=2, seed=n) for n in range(8)]):
            jsonschema.validate(result.value, schema)


@pytest.mark.slow
def test_three_hundred_questions_at_once_in_a_small_pool():
    with handrail.load("test:random", context_tokens=3000) as model:
        call = model.context(CALL)
        results = call.ask_all([Ask(f"Question {n}?", Party, id=str(n)) for n in range(300)])
        assert [result.id for result in results] == list(map(str, range(300)))
        assert all(isinstance(result.value, Party) for result in results)
        assert sum(computed(result.usage) for result in results) < len(CALL) + 300 * 60
        assert call.ask("Question 299?", Party).text == results[-1].text


def test_a_bad_question_fails_alone():
    with handrail.load("test:random", context_tokens=200) as model:
        asks = [Ask("a", {"type": "wrong"}), Ask("secret " * 40), Ask(" "), Ask("a", 5), Ask("a", bool)]
        *bad, good = model.context("Text").ask_all(asks)
    assert [result.finish_reason for result in bad] == ["error"] * 4
    assert good.value in (True, False)
    assert "secret" not in bad[1].error
    with pytest.raises(handrail.ContextLengthError, match=r"305 tokens.* 200"):
        _ = bad[1].value


def test_the_budget_is_the_smaller_of_max_tokens_and_the_context_left():
    with handrail.load("test:random", context_tokens=50) as model:
        assert model.ask([65] * 45, max_tokens=3).usage.output_tokens == 3
        result = model.ask([65] * 45)
    assert (result.usage.output_tokens, result.finish_reason) == (5, "length")


def test_a_rejection_by_the_type_keeps_the_text(model):
    class Never(pydantic.BaseModel):
        flag: bool

        @pydantic.field_validator("flag")
        def refuse(cls, value):
            raise ValueError("no")

    result = model.ask("a", Never)
    assert result.text.startswith('{"flag": ')
    with pytest.raises(handrail.GenerationError, match="/flag"):
        _ = result.value


def test_seeds(model):
    same, again, other = (model.ask("a", temperature=1, seed=seed, max_tokens=20).text for seed in (1, 1, 2))
    assert same == again != other


@pytest.mark.parametrize(
    "options",
    [
        {"max_token": 5},
        {"max_tokens": 0},
        {"max_tokens": True},
        {"timeout": -1},
        {"temperature": float("nan")},
        {"seed": "1"},
    ],
)
def test_bad_options(model, options):
    with pytest.raises(handrail.OptionError, match=next(iter(options))):
        model.ask("a", **options)


@pytest.mark.parametrize("options", [{"thread": 1}, {"threads": 0}, {"kv_cache": "q2"}, {"device": "tpu"}])
def test_bad_load_options(options):
    with pytest.raises(handrail.OptionError, match=next(iter(options))):
        handrail.load("test:random", **options)


def test_an_empty_text_is_refused(model):
    with pytest.raises(handrail.InputError, match="empty"):
        model.context(" \n")


def test_threads_share_a_model(model):
    def ask(n):
        return model.ask(f"Question {n}", Party).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(40))) == list(map(ask, range(40)))


def test_async_forms_give_the_same_answers(model):
    async def ask():
        with await handrail.load_async("test:random") as other:
            call = other.context("Text")
            return await asyncio.gather(other.ask_async("a", Party), call.ask_all_async([Ask("b", Party)]))

    one, [many] = asyncio.run(ask())
    assert (one.value, many.value) == (
        model.ask("a", Party).value,
        model.context("Text").ask("b", Party).value,
    )


def test_cancelling_a_task_cancels_its_job(model):
    async def abandon():
        job = model.submit(**ENDLESS)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.01)
        return job

    result = asyncio.run(abandon()).result()
    assert result.finish_reason == "cancelled"
    assert result.usage.output_tokens == len(result.token_ids)


def test_a_timeout_raises_at_value(model):
    result = model.ask(**ENDLESS, timeout=0.01)
    assert result.finish_reason == "timeout"
    with pytest.raises(handrail.GenerationError, match="timeout"):
        _ = result.value


def test_close_ends_running_requests_and_later_use_raises(model):
    call, job = model.context("Text"), model.submit(**ENDLESS)
    model.close()
    assert job.result().finish_reason == "cancelled"
    for use in (lambda: model.ask("a"), lambda: call.ask_all([Ask("a")]), lambda: model.context("a")):
        with pytest.raises(handrail.ClosedError):
            use()


def test_a_crash_of_the_loop_leaves_nobody_waiting(model, monkeypatch):
    monkeypatch.setattr(Engine, "step", lambda self: 1 / 0)
    assert "ZeroDivisionError" in model.ask("a").error
    with pytest.raises(handrail.ClosedError):
        model.ask("a")


def test_a_forgotten_model_stops_its_thread():
    before = set(threading.enumerate())
    call = handrail.load("test:random").context("Text")
    gc.collect()
    assert call.ask("a", bool).error is None
    del call
    gc.collect()
    assert set(threading.enumerate()) <= before


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_use_after_fork_raises_and_both_processes_exit_cleanly(tiny_model):
    script = f"""
import os, sys, handrail
model = handrail.load({str(tiny_model())!r}, threads=2)
model.ask("a", bool)
if not os.fork():
    try:
        model.ask("a")
    except handrail.ClosedError as error:
        print("fork" in str(error))
    sys.exit()
print(os.wait()[1], model.ask("a", bool).finish_reason)
model.submit("left running at exit", handrail.Regex("[a-z]{{9000}}"), max_tokens=9000)
"""
    assert python(script) == "True\n0 stop\n"


def test_importing_loads_no_backend():
    script = (
        "import sys, handrail; print({'onnx', 'onnxruntime', 'torch', 'huggingface_hub'} & set(sys.modules))"
    )
    assert python(script) == "set()\n"


def test_texts_that_were_let_go_leave_the_cache_and_one_that_is_held_stays(model):
    def cached(context):
        return context.ask("Why?", max_tokens=2).usage.cached_tokens

    cached(held := model.context("h" * 900))
    for n in range(12):
        cached(model.context(f"{n:x}" * 900))
    assert client_of(model).stats.idle_tokens < 4 * 1000
    assert min(cached(held), cached(model.context("b" * 900))) > 900
