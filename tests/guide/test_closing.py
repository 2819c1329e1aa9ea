import json

import jsonschema
import pytest

import handrail
from handrail import Ask, Choice, Regex
from handrail.constraints.schemas.formats import FORMATS
from tests.helpers import CALL, smallest_budget

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def array(items, **more):
    return {"type": "array", "items": items, **more}


TREE = record(name=STRING, children=array({"$ref": "#"}))
SHORTEST = [
    (record(a=STRING, b={"type": "boolean"}), '{"a": "", "b": true}'),
    (array(INTEGER, minItems=3), "[0, 0, 0]"),
    (array(STRING, minItems=3, uniqueItems=True), '["", "a", "b"]'),
    (array({"enum": ["long one", "x", "mid"]}, minItems=2, uniqueItems=True), '["x", "mid"]'),
    ({"type": "array", "contains": {"const": "hit"}, "minContains": 2, "minItems": 3}, '["hit", "hit", 0]'),
    ({"type": "string", "minLength": 5}, '"aaaaa"'),
    ({"type": "string", "pattern": r"^(?=.*\d)(?=.*[A-Z]).{4,}\n$"}, r'"aa0A\n"'),
    ({"type": "string", "pattern": "^(é{3}|abcde)$"}, '"abcde"'),
    ({"type": "string", "format": "date-time"}, '"0001-01-01T00:00:00Z"'),
    ({"type": "integer", "exclusiveMinimum": 95, "multipleOf": 7}, "98"),
    ({"type": "number", "exclusiveMinimum": -0.01, "exclusiveMaximum": 0}, "-0.001"),
    ({"type": "object", "minProperties": 2, "propertyNames": {"minLength": 1}}, '{"a": 0, "b": 0}'),
    ({"type": "object", "required": ["a"], "dependentRequired": {"a": ["bb"]}}, '{"a": 0, "bb": 0}'),
    ({"type": "object", "not": {"propertyNames": {"not": {"const": "k"}}}}, '{"k": 0}'),
    ({"oneOf": [INTEGER, {"type": "number", "minimum": 0}]}, "-1"),
    (TREE, '{"name": "", "children": []}'),
    (record(next={"anyOf": [{"$ref": "#"}, {"const": "the very end"}]}), '{"next": "the very end"}'),
]


@pytest.mark.parametrize(("schema", "shortest"), SHORTEST)
def test_the_smallest_budget_is_the_shortest_answer_and_any_larger_one_works(model, schema, shortest):
    least = len(shortest.encode())
    with pytest.raises(handrail.BudgetError, match=f"needs {least} tokens"):
        model.ask("Go.", schema, max_tokens=least - 1)
    budgets = range(least, least + 30)
    for budget, result in zip(
        budgets, model.ask_all(Ask(f"{n}", schema, max_tokens=n) for n in budgets), strict=True
    ):
        jsonschema.validate(result.value, schema, format_checker=jsonschema.FormatChecker())
        assert result.usage.output_tokens <= budget


@pytest.mark.parametrize("name", FORMATS)
def test_formats_satisfy_another_validator(model, name):
    schema = {"type": "string", "format": name}
    least = smallest_budget(model, schema)
    for result in model.ask_all(Ask(f"{n}", schema, max_tokens=least + 3 * n) for n in range(25)):
        jsonschema.validate(
            result.value, schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
        )


@pytest.mark.parametrize(
    ("schema", "script", "budget", "value", "shortened"),
    [
        (record(story=STRING), '{"story": "Once upon a midnight"}', 28, {"story": "Once upon a"}, ["/story"]),
        (record(a=STRING, n=INTEGER), '{"a": "one two", "n": 1300}', 26, {"a": "one two", "n": 0}, ["/n"]),
        (
            array(record(a=STRING, n=INTEGER)),
            '[{"a": "x", "n": 52}, {"a": "y", "n": 5200}]',
            42,
            [{"a": "x", "n": 52}],
            [""],
        ),
        (array(INTEGER), "[12, 345, 6789]", 13, [12, 345], [""]),
        (record(w=array(STRING)), '{"w": ["alpha", "beta"]}', 22, {"w": ["alpha"]}, ["/w"]),
        (record(**{"a/b": STRING}), '{"a/b": "日本語です"}', 19, {"a/b": "日本"}, ["/a~1b"]),
        (STRING, r'"say\u0001"', 8, "say", [""]),
        (record(m={"enum": ["no", "perhaps"]}), '{"m": "perhaps"}', 12, {"m": "no"}, ["/m"]),
        (Choice(["no", "perhaps"]), "perhaps", 3, "no", [""]),
        (Regex(r"[a-z ]+\."), "one two three.", 11, "one two.", [""]),
        (INTEGER, "123456", 3, 123, [""]),
    ],
)
def test_an_answer_ends_at_a_word_or_item_and_names_what_was_shortened(
    write, schema, script, budget, value, shortened
):
    result = write(script, schema, max_tokens=budget)
    assert (result.value, result.shortened, result.finish_reason) == (value, shortened, "length")


def test_every_cut_names_each_value_that_is_not_the_models_own(write):
    schema = record(a=STRING, b=record(c=INTEGER, d={"enum": ["x", "yyy"]}), e=array(STRING))
    whole = {"a": 'é "q" \n word', "b": {"c": 1234, "d": "yyy"}, "e": ["one two", "three"]}
    script = json.dumps(whole, ensure_ascii=False)
    for budget in range(44, len(script.encode())):
        result = write(script, schema, max_tokens=budget)
        value, named = result.value, result.shortened
        pairs = {"/a": (value["a"], whole["a"]), "/e": (value["e"], whole["e"])}
        changed = [pointer for pointer, (ours, theirs) in pairs.items() if ours != theirs]
        assert changed
        assert any(name.startswith(changed[0]) for name in named), (budget, result.text)
    exact = write(script, schema, max_tokens=len(script.encode()))
    assert (exact.value, exact.shortened, exact.finish_reason, exact.usage.discarded_tokens) == (
        whole,
        [],
        "stop",
        0,
    )


def test_closing_does_not_undo_the_models_choice_of_a_branch(write):
    long = record(id=INTEGER, kind={"const": "long"}, text=STRING, more=STRING)
    schema = {"oneOf": [long, record(id=INTEGER, kind={"const": "x"})]}
    result = write('{"id": 1, "kind": "long", "text": "one two three", "more": ""}', schema, max_tokens=58)
    assert (result.value["kind"], result.value["text"]) == ("long", "one two")


def test_a_plain_cut_raises_at_value_and_keeps_the_text(write):
    result = write('{"story": "Once upon"}', record(story=STRING), max_tokens=5, on_budget="cut")
    assert (result.text, result.finish_reason) == ('{"sto', "length")
    with pytest.raises(handrail.GenerationError, match="incomplete"):
        _ = result.value


def test_a_context_too_small_for_any_answer_says_so():
    with (
        handrail.load("test:random", context_tokens=50) as model,
        pytest.raises(handrail.BudgetError, match="holds 50"),
    ):
        model.ask([65] * 45, TREE)


def test_the_budget_counts_a_real_models_tokens_and_not_bytes(smol):
    assert smol.ask("How was it?", Choice(["x y z", "positive"]), max_tokens=1).value == "positive"
    schema = record(
        summary=STRING, mood={"enum": ["positive", "neutral", "negative"]}, n=array(INTEGER, minItems=2)
    )
    assert smol.ask("Go.", Regex("xq|information"), max_tokens=1).value == "information"
    tight, roomy = (smol.ask("Is the sky green?", bool, max_tokens=n) for n in (1, 9))
    assert (tight.value, tight.usage.output_tokens) == (roomy.value, 1)
    least = smallest_budget(smol, schema)
    assert least <= 20
    call = smol.context(CALL)
    for result in call.ask_all(
        Ask("Summarise the call as JSON.", schema, max_tokens=least + n) for n in range(8)
    ):
        jsonschema.validate(result.value, schema)
        assert "/summary" in result.shortened


@pytest.mark.parametrize(
    ("schema", "script", "pointer"),
    [
        (record(s=STRING), '{"s": "Well, ' + "and so on " * 300, "/s"),
        (record(s=STRING), '{"s": "' + r"\n" * 1500, "/s"),
        (record(w=array(STRING)), '{"w": [' + '"tick", "tock", ' * 300, "/w"),
        (array(record(s=STRING)), "[" + '{"s": "again"}, ' * 300, ""),
        (array(INTEGER), "[" + "1, " * 1500, ""),
        (Regex("[a-z ]+"), "and so on " * 300, ""),
    ],
    ids=["phrase", "newlines", "words", "objects", "numbers", "regex"],
)
def test_a_loop_is_ended_and_named(write, schema, script, pointer):
    result = write(script, schema)
    assert (result.error, result.finish_reason, result.shortened) == (None, "stop", [pointer])
    assert len(result.text) < 1300
    assert len(write(script, schema, loop_guard=False, max_tokens=1500).text) > 1450


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (array(STRING, minItems=60), ["tick"] * 62),
        (array(STRING, maxItems=80), ["n/a"] * 80),
        (array(array(INTEGER)), [[0] * 30] * 30),
        (array(record(item=STRING, paid={"type": "boolean"})), [{"item": "tea", "paid": True}] * 30),
        (array({"enum": ["yes", "no"]}), ["yes"] * 100),
        ({"type": "string", "minLength": 400}, "ab" * 200),
        ({"type": "string", "pattern": "^(ab){200}$"}, "ab" * 200),
        (STRING, CALL),
    ],
    ids=["minItems", "maxItems", "matrix", "rows", "enums", "minLength", "pattern", "prose"],
)
def test_honest_repetition_survives(write, schema, value):
    result = write(json.dumps(value), schema)
    assert (result.value, result.shortened) == (value, [])


@pytest.mark.parametrize(
    ("schema", "script"),
    [
        ({"type": "number"}, "9" * 400),
        ({"type": "number"}, "0." + "3" * 400),
        ({"type": "number"}, "1e999"),
        ({"type": "number", "exclusiveMaximum": 1}, "0." + "9" * 20),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        (STRING, r'"\ud800"'),
        ({"type": "array"}, "[" + " " * 400),
        (True, "[" * 3000),
    ],
    ids=["digits", "decimals", "infinite", "rounds up", "twice", "surrogate", "blanks", "deep"],
)
def test_no_degenerate_json(write, schema, script):
    result = write(script, schema, max_tokens=3000)
    jsonschema.validate(result.value, schema)
    assert json.dumps(result.value, allow_nan=False, ensure_ascii=False).encode()
    assert not result.text.startswith(script)
    assert result.shortened or not script[-1].isdigit()
    assert not handrail.compile(schema).accepts(script)


@pytest.mark.parametrize(
    ("constraint", "prefix", "script", "text"),
    [
        (None, ["Yes,", "No,"], "No, never", "No, never"),
        (None, "Yes,", "No, never", "Yes,never"),
        (array(INTEGER), [" [", "[7", '["'], "[12]", "[72]"),
        (Choice(["ant", "bee", "bear"]), ["bea", "c"], "ant", "bear"),
        (handrail.Grammar('root ::= "(" root ")" | "x"'), ["(((", "y"], "xxxx", "(((x)))"),
    ],
)
def test_prefixes(write, constraint, prefix, script, text):
    result = write(script, constraint, prefix=prefix)
    assert (result.text, result.error) == (text, None)


def test_a_prefix_that_cannot_be_met_is_refused(model):
    with pytest.raises(handrail.ConstraintError, match="prefixes"):
        model.ask("Go.", {"type": "integer", "maximum": 5, "minimum": 0}, prefix=["x", "12"])
    assert smallest_budget(model, STRING, prefix='"Hello') == 7


def test_a_real_model_follows_a_prefix(smol):
    assert smol.ask("Is ice cold?", prefix=["Absolutely not", "Hmm, well"], max_tokens=9).text.startswith(
        ("Absolutely not", "Hmm, well")
    )


@pytest.mark.parametrize(
    ("constraint", "script", "text"),
    [
        (None, "one, two END three", "one, two "),
        (record(a=STRING), '{"a": "the END of it"}', '{"a": "the END of it"}'),
        (Regex(r"(?s).*\..*"), "END. END it", "END. "),
    ],
)
def test_a_stop_string_ends_an_answer_only_where_it_is_valid(write, constraint, script, text):
    result = write(script, constraint, stop=["END", "never"])
    assert (result.text, result.error, result.finish_reason) == (text, None, "stop")
    assert result.shortened == [""] * isinstance(constraint, Regex)
    assert b"".join(token.bytes for token in result.tokens) == text.encode()
