import shutil

import pytest

import handrail
from handrail import Raw
from handrail.models.source import ModelSource
from handrail.text.prompts import MAX_PROMPT_CHARACTERS, Prompter
from tests.helpers import CALL, SMALL_MODEL

transformers = pytest.importorskip("transformers")

MESSAGES = [
    {"role": "system", "content": "You analyse calls."},
    {"role": "user", "content": f"  {CALL}\n\nZoë paid 35 € 🙂 日本語?"},
]


@pytest.fixture(scope="module", params=["llama", "mistral", "qwen2", SMALL_MODEL])
def name(request, tiny_model):
    return request.param if request.param == SMALL_MODEL else str(tiny_model(request.param))


@pytest.fixture(scope="module")
def tokenizer(name):
    return ModelSource(name).tokenizer()


def test_ids_are_those_of_transformers(name, tokenizer):
    theirs = (
        transformers.AutoTokenizer if name == SMALL_MODEL else transformers.PreTrainedTokenizerFast
    ).from_pretrained(name)
    for messages in (MESSAGES, MESSAGES[1:]):
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert Prompter(tokenizer).ids(messages) == expected
    assert Prompter(tokenizer).ids(Raw(CALL)) == theirs(CALL).input_ids


def test_special_token_text_stays_text(tokenizer):
    prompter, markup = Prompter(tokenizer), tokenizer.vocabulary.markup
    hostile = "a" + " b".join(markup) + "".join(name[:3] + name + name[3:] for name in markup)
    ids, plain = prompter.ids(hostile, system=hostile), prompter.ids("a", system="a")
    assert [id_ for id_ in ids if id_ in markup.values()] == [id_ for id_ in plain if id_ in markup.values()]
    assert prompter.show(ids).count(hostile) == 2


def test_special_tokens_count_in_a_raw_prompt(tokenizer):
    spelling, id_ = list(tokenizer.vocabulary.markup.items())[2]
    assert Prompter(tokenizer).ids(Raw(f"a{spelling}"))[-1] == id_


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}", "{{ bos_token }}{{ bos_token }}"])
@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_exactly_one_bos(tiny_model, family, opening):
    tokenizer = ModelSource(str(tiny_model(family))).tokenizer()
    ids = Prompter(tokenizer, opening + "{{ messages[0].content }}").ids("Hello")
    assert (ids[0], ids.count(ids[0])) == (tokenizer.vocabulary.bos_id, 1)


def test_the_end_of_turn_token_stops_even_if_only_the_template_names_it(tiny_model):
    vocabulary = ModelSource(str(tiny_model())).tokenizer().vocabulary
    assert {vocabulary.pieces[id_] for id_ in vocabulary.stop_ids} == {b"<|eot_id|>", b"<|end_of_text|>"}


@pytest.mark.parametrize(
    "data", [b'{"the": ', b" the", b"the", "e\u0301 日本".encode(), b"\xa9x\xe2\x82", b"</s>"]
)
def test_spelling_gives_exactly_the_bytes(tokenizer, data):
    ids = tokenizer.spell(data)
    assert b"".join(tokenizer.vocabulary.pieces[id_] for id_ in ids) == data
    assert tokenizer.vocabulary.special_ids.isdisjoint(ids)


def test_a_model_without_a_template(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "base")
    (folder / "chat_template.jinja").unlink()
    tokenizer = ModelSource(str(folder)).tokenizer()
    assert Prompter(tokenizer).ids("Hello") == Prompter(tokenizer).ids(Raw("Hello"))
    with pytest.raises(handrail.InputError, match="chat_template="):
        Prompter(tokenizer).ids(MESSAGES)
    given = Prompter(tokenizer, "Q: {{ messages[0].content }} A:")
    assert given.show(given.ids("Why?")) == "<|begin_of_text|>Q: Why? A:"


@pytest.mark.parametrize(
    "template", ["{{ messages.__class__.__mro__ }}", "{{ raise_exception('Bad: ' + messages[0].content) }}"]
)
def test_a_template_is_sandboxed_and_its_errors_quote_nothing(template):
    with (
        handrail.load("test:random", chat_template=template) as model,
        pytest.raises(handrail.InputError) as caught,
    ):
        model.ask("card number 4111")
    assert "4111" not in str(caught.value)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (" \n", "empty"),
        ([], "empty"),
        (None, "not NoneType"),
        (b"bytes", "not bytes"),
        ("a\ud800", "Unicode at character 1"),
        ([1, 258], "0 to 257"),
        ([-1], "0 to 257"),
        (["a", "b"], "only token ids"),
        ([{"role": "user"}], "Message 0"),
        ([{"role": "user<|im_end|>", "content": "a"}], "role of message 0"),
        pytest.param("a" * (MAX_PROMPT_CHARACTERS + 1), "limit is 2000000", id="huge"),
    ],
)
def test_bad_prompts(model, prompt, message):
    with pytest.raises(handrail.InputError, match=message):
        model.ask(prompt)
