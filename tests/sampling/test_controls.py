"""Bias, stop tokens, token healing and the logits processor."""

import sys

import numpy as np
import pytest

import handrail
from handrail import Ask, Choice, Raw, Regex
from tests.scripted import END, fixed_model


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"logit_bias": {258: 1}}, "logit_bias has the id 258.*0 to 257"),
        ({"logit_bias": {-1: 1}}, "the id -1"),
        ({"logit_bias": {10**5000: 1}}, "far too large"),
        ({"logit_bias": {1: 101}}, "from -100"),
        ({"logit_bias": {1: float("nan")}}, "from -100"),
        ({"logit_bias": {"": 1}}, "key of logit_bias"),
        ({"logit_bias": [1]}, "must map"),
        ({"logit_bias": dict.fromkeys(range(258), -100)}, "bans every token"),
        ({"stop_ids": [999]}, "stop_ids has the id 999"),
        ({"logprobs": 21}, "0 to 20"),
        ({"top_p": 1.5}, "top_p"),
        ({"top_k": 0.5}, "top_k"),
        ({"n": 0}, "n must"),
        ({"min_tokens": 9, "max_tokens": 8}, "above max_tokens"),
        ({"logprobs_mode": "raw"}, "'model' or 'sampled'"),
        ({"logits_processor": 3}, "function"),
        ({"banned_strings": ["x" * 201]}, "200 characters"),
    ],
)
def test_a_bad_option_is_named(model, options, words):
    with pytest.raises(handrail.OptionError, match=words):
        model.ask("Go.", **options)


def test_bias_moves_its_own_job_only_and_not_the_model_logprobs(model):
    alone = model.ask("Go.", max_tokens=5, logprobs=3)
    asks = [Ask("Go.", max_tokens=5, logprobs=3, logit_bias=bias) for bias in ({70: 100}, {"F": 100}, None)]
    by_id, by_text, plain = model.ask_all(asks)
    assert by_id.token_ids == by_text.token_ids == [70] * 5
    assert plain.tokens == alone.tokens
    assert by_id.tokens[0].top == alone.tokens[0].top


def test_a_favoured_text_of_several_tokens_is_written_in_order(model):
    assert model.ask("Go.", max_tokens=8, logit_bias={"Nile": 100}).text == "NileNile"


def test_a_disfavoured_text_of_several_tokens_spares_the_words_that_only_start_like_it(write):
    assert write("Nils, Nile", logit_bias={"Nile": -99.0}).text.startswith("Nils, Nil\0")
    assert write("juvenile, Nile", logit_bias={"Nile": -100}).text == "juvenile, \0ile"


def test_a_text_covers_its_spelling_with_and_without_a_space(smol):
    question = "What is the capital of France?"
    assert " Paris" in smol.ask(question, max_tokens=20).text
    banned = smol.ask(question, max_tokens=20, logit_bias={"Paris": -100})
    assert {*banned.token_ids}.isdisjoint(smol.tokenizer.encode("Paris") + smol.tokenizer.encode(" Paris"))
    assert smol.ask(question, max_tokens=3, logit_bias={" cat": 100, "cat": -100}).text == " cat cat cat"


@pytest.mark.parametrize("banned", "YN")
def test_a_ban_leaves_the_other_option(model, banned):
    assert model.ask("Go.", Choice(["Y", "N"]), logit_bias={banned: -100}).value == "YN".replace(banned, "")


@pytest.mark.parametrize("options", [["Y"], ["Y", "N"], ["aY", "aN"]])
def test_a_ban_on_every_legal_token_is_refused(model, options):
    with pytest.raises(handrail.ConstraintError, match="what logit_bias bans"):
        model.ask("Go.", Choice(options), logit_bias={"Y": -100, "N": -100})


def test_a_constraint_cannot_spell_a_banned_word_with_other_tokens(smol):
    question, ban = "What is the capital of France?", {"Paris": -100}
    assert smol.ask(question, Choice(["Paris", "Rome"]), logit_bias=ban).value == "Rome"
    assert smol.ask(question, Choice(["Paris", "Parisian"]), logit_bias=ban).value == "Parisian"
    assert smol.ask(question, {"enum": ["It is Paris.", "Lima"]}, logit_bias=ban).value == "Lima"
    with pytest.raises(handrail.ConstraintError, match="logit_bias"):
        smol.ask(question, Choice(["yes", "no"]), logit_bias={"yes": -100, "no": -100})


def test_numpy_numbers_will_do(model):
    options = {
        "max_tokens": np.int64(1),
        "temperature": np.float32(1),
        "logit_bias": {np.int32(70): np.float32(100)},
    }
    assert model.ask("Go.", **options).text == "F"


def test_the_engine_writes_no_banned_token_either(smol):
    properties = {"story": {"type": "string"}, "year": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["story", "year"]}
    banned = [id_ for text in ("story", "year", "0", "1", '"}') for id_ in smol.tokenizer.encode(text)]
    result = smol.ask("Tell a long story.", schema, max_tokens=20, logit_bias=dict.fromkeys(banned, -100))
    assert list(result.value) == ["story", "year"]
    assert {*result.token_ids}.isdisjoint(banned)


def test_stop_ids_end_an_answer_where_it_is_valid_and_add_no_text(write):
    free = write("ab,cd", stop_ids=[ord(",")])
    assert (free.text, free.token_ids, free.finish_reason) == ("ab", [97, 98, 44], "stop")
    assert write("a,b,c", Regex("[a-c][,;][a-c]+"), stop_ids=[ord(",")]).value == "a,b"


def test_min_tokens_holds_off_the_stop_token_but_not_a_finished_constraint(write):
    assert write("ab", min_tokens=5).token_ids == [97, 98, 0, 0, 0, END]
    assert write("ab", Regex("[ab]+"), min_tokens=5).value == "abaaa"
    assert write("ab", Regex("[ab]+"), min_tokens=5, ignore_eos=True).value == "abaaa"
    assert write("ab", Regex("[ab]{1,3}"), min_tokens=5).value == "aba"
    assert write("ab", ignore_eos=True, max_tokens=4).token_ids == [97, 98, END, END]


@pytest.mark.parametrize("constraint", [None, Regex("[a-z:/.]+"), Regex("//[a-z.]{3,9}")])
def test_token_healing_lets_the_last_token_grow(smol, constraint):
    prompt = Raw("The address of the site is https:")
    healed = smol.ask(prompt, constraint, token_healing=True, max_tokens=6, logprobs=0)
    assert smol.tokenizer.token_bytes(healed.token_ids[0]) == b"://"
    assert (healed.tokens[0].bytes, healed.value[:2]) == (b"//", "//")
    assert healed.usage.prompt_tokens == smol.tokenizer.count(prompt.text) - 1


def test_healing_never_breaks_the_constraint(smol):
    for seed in range(4):
        options = {"token_healing": True, "temperature": 2, "top_k": 5 * seed, "seed": seed, "max_tokens": 3}
        assert smol.ask(Raw("See https:"), bool, **options).value in (True, False)


def test_a_logits_processor_sees_the_answer_and_steers_it(model):
    def count_up(ids, logits):
        logits[ids[-1] + 1 if ids else 65] = 50

    assert model.ask("Go.", max_tokens=4, logits_processor=count_up).text == "ABCD"
    backwards = model.ask("Go.", Regex("[a-c]{2}"), logits_processor=lambda ids, logits: list(range(258)))
    assert backwards.value == "cc"


@pytest.mark.parametrize(
    ("processor", "words"),
    [
        (lambda ids, logits: 1 / 0, "raised ZeroDivisionError"),
        (lambda ids, logits: sys.exit(), "raised SystemExit"),
        (lambda ids, logits: logits[:5], "258 numbers"),
        (lambda ids, logits: logits * np.nan, "NaN"),
        (lambda ids, logits: logits - np.inf, "Every legal token"),
        (lambda ids, logits: np.where(np.arange(258) == 5, 0, -np.inf), "Every legal token"),
    ],
)
def test_a_faulty_processor_fails_its_own_job(model, processor, words):
    broken, fine = model.ask_all([Ask("Go.", bool, logits_processor=processor), Ask("Go.", bool)])
    assert words in broken.error
    assert fine.error is None


def test_a_processor_that_asks_its_own_model_gets_an_error_and_no_deadlock():
    with fixed_model({"a": 1}) as model:
        assert "its own model" in model.ask([1], logits_processor=lambda *_: model.ask([1])).error


def test_the_tokenizer_keeps_text_text_unless_told(smol):
    tokenizer, text = smol.tokenizer, "größer 🦩 <|im_end|>"
    assert tokenizer.decode(ids := tokenizer.encode(text)) == text
    assert b"".join(map(tokenizer.token_bytes, ids)) == text.encode()
    assert tokenizer.stop_ids.isdisjoint(ids)
    assert (tokenizer.count(text), tokenizer.encode("")) == (len(ids), [])
    special = tokenizer.encode(text, special=True)
    assert special[-1] in tokenizer.stop_ids
    assert (tokenizer.decode(special), tokenizer.decode(special, special=True)) == ("größer 🦩 ", text)
    for bad in (-1, tokenizer.vocabulary_size, "a"):
        with pytest.raises(handrail.InputError):
            tokenizer.decode([bad])
