import json

import pytest

from handrail.api.loading import load_prompter
from handrail.errors import OptionError
from handrail.text.prompts import Prompter
from handrail.tuning.examples import NO_PARENT, Encoder
from handrail.wire.questions import parse_questions
from tests.helpers import SMALL_MODEL, Spy, record
from tests.scripted import model_of

TEXT = "Customer: I am Ana Ruiz, and order 7731 is late."
NAME, ORDER = {"type": ["string", "null"]}, {"type": ["integer", "null"]}


def asked(*entries, **options):
    return parse_questions([{"prompt": f"Question {n}?", **each} for n, each in enumerate(entries)], options)


def encoder(max_model_len=8192):
    return Encoder(load_prompter("test:random"), max_model_len)


def answer_of(schema, gold):
    """The answer, in which each byte that is not learnt is a dot. The model has a token for each byte."""
    ((ids, has_loss),) = encoder().sequences(TEXT, asked({"schema": schema, "gold": gold}))
    start = len(ids) - ids[::-1].index(ord("\n"))
    written = bytes(token % 256 for token in ids[start:]).decode()
    return written, "".join(c if learnt else "." for c, learnt in zip(written, has_loss[start:], strict=True))


def paths_of(example):
    paths = {NO_PARENT: ()}
    for index, (token, parent) in enumerate(zip(example.tokens, example.parents, strict=True)):
        paths[index] = (*paths[parent], token)
    return paths


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smol", "llama", "mistral", "qwen2"])
def test_the_ids_are_those_of_a_model_that_gives_the_gold(name, tiny_model):
    """The engine's own answer is the gold. The model follows the example wherever it has a choice."""
    from tests.helpers import backend_of

    backend = Spy(backend_of(SMALL_MODEL if name == "smol" else tiny_model(name), "auto"))
    questions = asked(
        {"schema": record(name=NAME, order=ORDER), "gold": {"name": "Ana Ruiz", "order": 7731}},
        {"schema": record(why={"enum": ["late order", "late fee"]}), "gold": {"why": "late fee"}},
        {"schema": record(items={"type": "array"}), "gold": {"items": [["é", {"a": None}]]}},
        {"choice": ["Calm", "Angry"], "gold": "Angry", "describe_schema": True},
        {"regex": "[0-9]+", "gold": "7731"},
        {"gold": "It is late."},
    )
    (example,) = Encoder(Prompter(backend.tokenizer), 2048).examples(TEXT, questions)
    paths, seen = paths_of(example), {-1: ()}
    wanted = {paths[row]: target for row, target in zip(example.rows, example.targets, strict=True)}
    met = set()

    def follow(batch, logits):
        for key, parent, token in zip(batch.keys, batch.parents, batch.tokens, strict=True):
            seen[key] = (*seen[parent], token)
        for row, at in zip(logits, batch.logit_rows, strict=True):
            if (path := seen[batch.keys[at]]) in wanted:
                row[wanted[path]] += 1000
                met.add(path)
        return logits

    backend.after = follow
    with model_of(backend) as model:
        results = model.context(TEXT).ask_all([each.ask for each in questions])
    assert met == wanted.keys()
    assert [each.value for each in results] == [
        {"name": "Ana Ruiz", "order": 7731},
        {"why": "late fee"},
        {"items": ["é", {"a": None}]},
        "Angry",
        "7731",
        "It is late.",
    ]


def test_a_text_is_in_the_tree_once_and_each_answer_has_its_own_path():
    questions = asked(*({"regex": "[0-9]+", "gold": str(n)} for n in range(5)))
    (example,) = encoder().examples(TEXT, questions)
    assert bytes(token % 256 for token in example.tokens).count(b"Ana Ruiz") == 1
    paths = paths_of(example)
    learnt = {(*paths[row], target) for row, target in zip(example.rows, example.targets, strict=True)}
    rows = encoder().sequences(TEXT, questions)
    assert learnt == {tuple(ids[: n + 1]) for ids, has_loss in rows for n in range(len(ids)) if has_loss[n]}
    visible = example.ancestors(len(example.tokens))
    assert [row.sum() for row in visible] == [len(paths[n]) for n in range(len(visible))]


def test_a_very_large_tree_is_split_and_loses_no_answer():
    questions = parse_questions(
        [{"prompt": f"{n} " * 200, "choice": ["a", "b"], "gold": "a"} for n in range(30)], {}
    )
    examples = list(encoder().examples(TEXT, questions))
    assert len(examples) > 2
    assert max(len(each.tokens) for each in examples) < 4000
    assert sum(each.targets.count(ord("a")) for each in examples) == 30


def test_only_choices_in_labelled_fields_are_learnt():
    assert answer_of(record(name=NAME, order=ORDER), {"name": "Al", "order": 7}) == (
        '{"name": "Al", "order": 7}',
        '........."Al"...........7}',
    )
    assert answer_of(record(name=NAME, order=ORDER), {"order": [None]})[1].strip(".") == "n"
    assert answer_of(record(name=NAME, order=ORDER), {"name": "Al"}) == ('{"name": "Al"', '........."Al"')


def test_an_optional_key_is_left_out_only_if_its_label_says_so():
    schema = record(a={"type": "boolean"}, b={"type": "boolean"}) | {"required": ["a"]}
    assert answer_of(schema, {"a": True, "b": [None]}) == ('{"a": true}', "......t...}")
    assert answer_of(schema, {"a": True}) == ('{"a": t', "......t")


def test_of_several_right_values_one_from_the_text_is_learnt():
    assert answer_of(record(name=NAME), {"name": ["Ms Ruiz", "Ana Ruiz"]})[0].startswith(
        '{"name": "Ana Ruiz"'
    )


def test_markup_in_the_text_or_the_gold_stays_text():
    markup = next(iter(load_prompter("test:random").tokenizer.vocabulary.markup))

    def special_ids(text):
        (example,) = encoder().examples(text, asked({"gold": text}))
        return [token for token in example.tokens + example.targets if token > 255]

    assert special_ids(f"a {markup} b") == special_ids("a b")


@pytest.mark.parametrize(
    ("entry", "max_model_len", "reason"),
    [
        ({"schema": record(order=ORDER), "gold": {"order": "soon"}}, 8192, "constraint allows"),
        ({"choice": ["a", "b"], "gold": "a"}, 20, "20 tokens"),
        ({"schema": record(a={"const": 1}), "gold": {"a": 1}}, 8192, "nothing to decide"),
    ],
)
def test_an_answer_that_cannot_be_learnt_is_counted_with_its_reason(entry, max_model_len, reason):
    own = encoder(max_model_len)
    assert list(own.examples(TEXT, asked(entry))) == []
    assert reason in json.dumps(list(own.skipped))


def test_an_option_that_changes_the_ids_is_refused():
    with pytest.raises(OptionError, match="parallel_fields"):
        list(
            encoder().examples(
                TEXT, asked({"schema": record(a=NAME), "gold": {"a": "b"}}, parallel_fields=True)
            )
        )
