import asyncio
import contextlib
import gc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Ask, Choice, Grammar, Regex
from handrail.backends.random import RandomBackend
from handrail.engine.loop import Engine
from tests.helpers import request_for
from tests.scripted import Fixed, fixed_model

ENDLESS = {"constraint": Regex("[a-z]{9000}"), "max_tokens": 9000}
ITEM = {
    "type": "object",
    "properties": {"a": {"type": "string"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
CONSTRAINTS = [
    None,
    {"type": "string"},
    ITEM,
    {"type": "array", "items": ITEM, "minItems": 1},
    Regex("([abé]{1,5} )+"),
    Grammar('root ::= "a" | "a " root "b"'),
]
LEANING = {**dict.fromkeys("ab", 0.25), " ": 0.2, **dict.fromkeys('",\xc3\xa9', 0.04)}
CASES = st.fixed_dictionaries(
    {
        "constraint": st.sampled_from(CONSTRAINTS),
        "stop": st.lists(st.text("ab é", min_size=1, max_size=5), max_size=3),
        "banned_strings": st.sampled_from([[], ["aba", "bb b"]]),
        "max_tokens": st.integers(20, 160),
        "logprobs": st.sampled_from([None, 1]),
        "seed": st.integers(0, 10**6),
        "temperature": st.just(1),
    }
)


@pytest.fixture(scope="module")
def leaning():
    with fixed_model(LEANING, otherwise=1e-4) as model:
        yield model


@settings(max_examples=150)
@given(CASES)
def test_streamed_equals_plain(leaning, case):
    plain = leaning.ask([1], **case)
    with leaning.stream([1], **case) as stream:
        assert tuple(stream) == plain.tokens == stream.result().tokens
    assert b"".join(token.bytes for token in plain.tokens).decode(errors="replace") == plain.text
    if case["constraint"] is None and not case["banned_strings"]:
        whole = leaning.ask([1], **{**case, "stop": None}).text
        ends = sorted(
            (whole.find(stop) + len(stop), whole.find(stop)) for stop in case["stop"] if stop in whole
        )
        assert plain.text == (whole[: ends[0][1]] if ends else whole)


@settings(max_examples=150)
@given(CASES)
def test_a_committed_token_never_changes(case):
    """A real reader may come too late to see it change, so here the engine is stepped by hand."""
    backend = Fixed(LEANING, 1e-4)
    engine, job, seen = Engine(backend), request_for(backend, [1], **case), []
    engine.add([job])
    while engine.busy:
        seen += job.answer.tokens(len(seen), job.answer.committed)
        engine.step()
    assert job.future.result(0).tokens[: len(seen)] == seen


@pytest.mark.parametrize(("constraint", "most"), [(None, 0), (Regex("([a-z]{2,5} ){40}"), 6)])
def test_a_stream_lags_by_a_word_at_most(constraint, most):
    backend = RandomBackend(999)
    engine, job = Engine(backend), request_for(backend, [1], constraint, max_tokens=400, ignore_eos=True)
    engine.add([job])
    while engine.busy:
        assert len(job.answer) - job.answer.committed <= most
        engine.step()
    assert len(job.answer) > 100


def test_characters_that_span_tokens_arrive_whole(smol):
    text = "🦩𠮷 größer"
    for constraint in (Choice([text]), Choice([text, "🦩" + "x" * 90])):
        with smol.stream(f"Repeat: {text}", constraint, logprobs=2, banned_strings="x") as stream:
            tokens = list(stream)
        assert "".join(token.text for token in tokens) == text
        assert b"".join(token.bytes for token in tokens) == text.encode()
        assert any(token.bytes and not token.text for token in tokens)


def test_a_stop_string_that_spans_and_splits_tokens_leaks_nothing(smol):
    prompt = "Repeat exactly: north east south west"
    whole = smol.ask(prompt, max_tokens=24).text
    for stop in (whole[7:17], whole[7:17] + "\0"):
        with smol.stream(prompt, max_tokens=24, stop=stop) as stream:
            assert "".join(token.text for token in stream) == whole.split(stop)[0]
            assert stream.result().stop_string == (stop if stop in whole else None)


@pytest.mark.parametrize("way", ["block", "loop", "error", "drop"])
def test_leaving_cancels_the_job_and_frees_its_cells(model, way):
    stream = model.stream("Go.", **ENDLESS)
    [job] = stream._handles
    if way == "loop":
        for _ in stream:
            break
    elif way == "drop":
        del stream
        gc.collect()
    else:
        with contextlib.suppress(KeyError), stream:
            next(stream)
            if way == "error":
                raise KeyError
        assert job.future.done()
    assert job.result().finish_reason == "cancelled"
    assert job.result().usage.output_tokens < 9000
    assert job.request.path == []


def test_inside_a_block_a_loop_can_be_taken_up_again(model):
    with model.stream("Go.", Regex("[a-z]{300}")) as stream:
        first = next(iter(stream))
        assert (first, *stream) == stream.result().tokens
    assert len(stream.result().value) == 300


def test_partial_keeps_step_with_the_reader(smol):
    with smol.stream("Name a river and its length as JSON.", ITEM, max_tokens=40) as stream:
        partials = [stream.partial for _ in stream]
    value = stream.result().value
    assert partials[0] == {}
    assert partials[-1] == stream.partial == value
    begun = [each["a"] for each in partials if list(each) == ["a"]]
    assert len(set(begun)) > 1
    assert all(map(value["a"].startswith, begun))


def test_partial_never_loses_a_number_or_part_of_a_string(model):
    with model.stream("Go.", {"const": {"a": -1.5e-7, "b": '"1.'}}) as stream:
        partials = [stream.partial for _ in stream]
    assert list(map(len, partials)) == sorted(map(len, partials))
    assert partials[-3]["b"] == '"1.'


def test_many_answers_come_interleaved_and_a_bad_one_fails_alone(smol):
    call = smol.context("Ana lives in Leeds.")
    asks = [Ask("Who?", id="who", min_tokens=9, max_tokens=9), Ask("Bad", {"type": 3}, id="bad")]
    asks.append(Ask("Where?", id="where", min_tokens=9, max_tokens=9, n=2))
    with call.stream_all(asks) as stream:
        updates = list(stream)
        results = stream.results()
    assert [(result.id, bool(result.error)) for result in results[:2]] == [("who", False), ("bad", True)]
    for index, result in enumerate(results):
        *tokens, last = (update for update in updates if update.index == index)
        assert (tuple(update.token for update in tokens), last.result, last.id) == (
            result.tokens,
            result,
            result.id,
        )
        assert stream.partial(index) == (result.text or None)
    order = [update.index for update in updates if update.token]
    assert order != sorted(order)


def test_async_streams(model):
    async def main():
        async with await model.stream_async("Go.", ITEM, logprobs=1) as stream:
            assert tuple([token async for token in stream]) == (await stream).tokens
        async with await model.stream_all_async([Ask("Go.", bool, n=2)]) as streams:
            assert [update.result async for update in streams if update.result] == await streams

        async def read(stream):
            async for _ in stream:
                begun.set()

        begun, endless = asyncio.Event(), model.stream("Go.", **ENDLESS)
        task = asyncio.create_task(read(endless))
        await begun.wait()
        task.cancel()
        assert (await endless).finish_reason == "cancelled"

    asyncio.run(main())


def test_closing_the_model_ends_a_stream(model):
    stream = model.stream("Go.", **ENDLESS)
    next(stream)
    model.close()
    assert len([*stream]) + 1 == stream.result().usage.output_tokens
    assert stream.result().finish_reason == "cancelled"
