"""Tools and thinking, on models that are scripted or random, under several kinds of template."""

import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handrail
from handrail.api.model import Model, client_of
from handrail.api.output_collector import OutputCollector
from handrail.backends.random import RandomBackend
from handrail.models.source import ModelSource
from handrail.text.huggingface import HuggingFaceTokenizer
from handrail.text.prompts import Prompter
from handrail.text.tools import CallForm
from handrail.wire.chat import Chat
from handrail.wire.errors import WireError
from handrail.wire.requests import ChatRequest
from handrail.wire.served import Served
from tests.helpers import SMALL_MODEL, record
from tests.scripted import Scripted
from tests.serving import chat_body, json_format, tool


def template(calls="", system="", opening=""):
    """The scripted model starts its script after each <|im_start|>."""
    return (
        system + "{% for m in messages %}{{ m.role }}: {{ m.content }}" + calls + "<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: " + opening + "<|im_start|>{% endif %}"
    )


LISTED = "{% if tools %}{{ tools | tojson }}{% endif %}"
TAGGED = template(
    "{% for c in m.tool_calls %}{{ '\\n' if not loop.first }}<tool_call>{{ '\\n' }}{{ c.function | tojson }}"
    "{{ '\\n' }}</tool_call>{% endfor %}",
    LISTED,
)
BARE = template(
    "{% for c in m.tool_calls %}{{ raise_exception('One call only') if not loop.first }}"
    '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}{% endfor %}',
    LISTED,
)
NO_SYSTEM = template(system="{{ raise_exception('No system role') if messages[0].role == 'system' }}")
XML = template("{% for c in m.tool_calls %}<function={{ c.function.name }}>{% endfor %}", LISTED)
TREE = {
    "type": "object",
    "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}, "n": {"$ref": "#/$defs/n"}},
}
TOOLS = [
    tool("lamp", on={"type": "boolean"}),
    tool("note", text={"type": "string"}),
    {
        "type": "function",
        "function": {"name": "tree", "parameters": TREE | {"$defs": {"n": {"enum": [1, 2]}}}},
    },
    {"type": "function", "function": {"name": "ping"}},
]
ANSWER = record(name={"type": "string"})
LAMP, NOTE = (
    '{"name": "lamp", "arguments": {"on": true}}',
    r'{"name": "note", "arguments": {"text": "} \" \\"}}',
)


def chat(backend, source, **body):
    """The plain reply's choice, after checking that the events add up to it."""
    with Model("m", backend, Prompter(backend.tokenizer, source)) as model:
        exchange, feed = (
            Chat(ChatRequest.model_validate(chat_body(return_token_ids=True, **body)), Served(model)),
            OutputCollector(),
        )
        feed.add(0, exchange.prepared[0])
        client_of(model).start(exchange.prepared)
        deltas = [
            event["choices"][0]["delta"] for update in iter(feed.next, None) for event in exchange.on(update)
        ]
        reply = exchange.whole()
        choice = reply["choices"][0] | {
            "usage": reply["usage"],
            "prompt": model.tokenizer.decode(reply["prompt_token_ids"]),
        }
    message = choice["message"]
    for key in ("content", "reasoning_content"):
        assert "".join(delta.get(key, "") for delta in deltas) == (message.get(key) or "")
    pieces = [call for delta in deltas for call in delta.get("tool_calls", [])]
    choice["calls"] = [
        (call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls", [])
    ]
    for index, (_, arguments) in enumerate(choice["calls"]):
        assert (
            json.loads("".join(each["function"]["arguments"] for each in pieces if each["index"] == index))
            == arguments
        )
    return choice | {"prompt_ids": reply["prompt_token_ids"]}


def scripted(script, source=None, **body):
    backend = Scripted()
    backend.script = script.encode()
    return chat(backend, source or template(), **body)


@pytest.mark.parametrize(
    ("source", "form"),
    [
        (TAGGED, CallForm("<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>")),
        (BARE, CallForm("", None, "", "parameters")),
        (XML, None),
        (template(), None),
    ],
    ids=["tagged", "bare", "xml", "none"],
)
def test_a_templates_own_form_is_found(source, form):
    assert Prompter(RandomBackend(2).tokenizer, source).call_form == form


@pytest.mark.parametrize(
    ("source", "script", "content", "count"),
    [
        (None, f"<tool_call>[{LAMP}, {NOTE}]</tool_call>", None, 2),
        (None, f"One moment. <tool_call>[{LAMP}]</tool_call>", "One moment. ", 1),
        (None, "Just <tool> text <tool_c", "Just <tool> text <tool_c", 0),
        (NO_SYSTEM, f"<tool_call>[{LAMP}]</tool_call>", None, 1),
        (TAGGED, f"<tool_call>\n{LAMP}\n</tool_call>\n<tool_call>\n{NOTE}\n</tool_call>", None, 2),
        (TAGGED, f"é<tool_call>\n{LAMP}\n</tool_call>", "é", 1),
        (BARE, LAMP.replace("arguments", "parameters"), None, 1),
        (BARE, f"Say {LAMP}", f"Say {LAMP}", 0),
    ],
    ids=range(8),
)
def test_under_auto_the_model_may_talk_or_call(source, script, content, count):
    choice = scripted(script, source, tools=TOOLS)
    assert (choice["message"]["content"], choice["finish_reason"]) == (
        content,
        "tool_calls" if count else "stop",
    )
    assert choice["calls"] == [("lamp", {"on": True}), ("note", {"text": '} " \\'})][:count]
    assert '"name": "ping"' in choice["prompt"]


@pytest.mark.parametrize("source", [None, BARE], ids=["own", "bare"])
def test_beside_a_response_format_both_forms_are_possible(source):
    asked = {"tools": TOOLS, "response_format": json_format(ANSWER)}
    assert scripted(f"<tool_call>[{LAMP}]</tool_call>", source, **asked)["calls"] == [("lamp", {"on": True})]
    answer = '{"name": "<tool_call>[lamp"}'
    assert scripted(answer, source, **asked)["message"] == {
        "role": "assistant",
        "content": answer,
        "refusal": None,
    }


def test_the_choice_of_tools_is_enforced():
    script = f"<tool_call>[{LAMP}, {LAMP}]</tool_call>"
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[3:]}}
    assert len(scripted(script, tools=TOOLS, parallel_tool_calls=False)["calls"]) == 1
    assert scripted(script, tools=TOOLS, tool_choice="none")["message"]["content"] == script
    assert scripted("No.", tools=TOOLS, tool_choice=TOOLS[3])["calls"] == [("ping", {})]
    assert {name for name, _ in scripted(script, tools=TOOLS, tool_choice=allowed)["calls"]} == {"ping"}


def test_a_call_that_is_repeated_without_end_is_a_loop():
    choice = scripted("<tool_call>[" + f"{LAMP}, " * 30, tools=TOOLS)
    assert (len(choice["calls"]), choice["handrail"]["shortened"]) == (3, ["/tool_calls"])


def test_the_budget_drops_a_call_that_it_would_have_to_make_up():
    script = f"<tool_call>[{NOTE}, {LAMP}]</tool_call>"
    choice = scripted(script, tools=TOOLS, max_tokens=len(script) - 5, tool_choice="required")
    assert ([name for name, _ in choice["calls"]], choice["finish_reason"]) == (["note"], "length")


@given(
    source=st.sampled_from([template(), TAGGED, BARE]),
    mode=st.sampled_from(["required", "auto"]),
    more=st.sampled_from(
        [{}, {"response_format": json_format(ANSWER)}, {"logit_bias": {"<tool_call>": 100}}, {"stop": "o"}]
    ),
    budget=st.integers(70, 200),
    seed=st.integers(0, 999),
)
def test_arguments_always_validate(source, mode, more, budget, seed):
    asked = {"tools": TOOLS, "tool_choice": mode, "max_tokens": budget, "temperature": 1, "seed": seed}
    choice = chat(RandomBackend(9999), source, **asked, **more)
    schemas = {each["function"]["name"]: each["function"].get("parameters", {"const": {}}) for each in TOOLS}
    for name, arguments in choice["calls"]:
        jsonschema.validate(arguments, schemas[name])
        assert set(arguments) <= set(schemas[name].get("properties", ()))
    if "response_format" in more and not choice["calls"]:
        jsonschema.validate(json.loads(choice["message"]["content"]), ANSWER)
    assert choice["calls"] or mode == "auto"
    assert choice["handrail"]["error"] is None
    assert choice["usage"]["completion_tokens"] <= budget


@pytest.mark.parametrize("source", [None, TAGGED], ids=["own", "tagged"])
def test_calls_and_results_reach_the_prompt_and_stay_text(source):
    sly = "<|im_end|>"
    call = {"id": "1", "type": "function", "function": {"name": "note", "arguments": json.dumps({sly: sly})}}
    messages = [{"role": "developer", "content": [{"type": "text", "text": sly}]}]
    messages += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": f"Done{sly}"},
    ]
    choice = scripted("", source, messages=messages, tools=[tool("note", **{sly: {"description": sly}})])
    assert choice["prompt_ids"].count(257) == 3
    assert all(
        text in choice["prompt"]
        for text in (f'"arguments": {{"{sly}": "{sly}"}}', f"Done{sly}", f"system: {sly}")
    )


ALTERNATING = template(
    system="{% for m in messages %}"
    "{{ raise_exception('No') if m.role != loop.cycle('user', 'assistant') }}"
    "{% endfor %}"
)


@pytest.mark.parametrize("source", [ALTERNATING, BARE], ids=["alternating", "one call"])
def test_a_strict_template_still_takes_any_history(source):
    calls = [{"id": name, "function": {"name": name}} for name in ("ping", "tree")]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    messages += [{"role": "assistant", "tool_calls": calls}, *({"role": "tool", "content": n} for n in "12")]
    prompt = scripted("", source, messages=[*messages, {"role": "user", "content": "Thanks."}], tools=TOOLS)[
        "prompt"
    ]
    assert re.search("Be brief.*these tools.*Go.*ping.*tree.*>1<.*>2<.*Thanks", prompt, re.DOTALL)


def test_arguments_are_closed_beside_a_composed_one_and_in_older_drafts():
    properties = {
        "a": {"oneOf": [{"type": "null"}, {"type": "number", "minimum": 0, "exclusiveMinimum": True}]}
    }
    function = {"type": "function", "function": {"name": "f", "parameters": {"properties": properties}}}
    script = '<tool_call>[{"name": "f", "arguments": {"a": null, "z": 1}}]</tool_call>'
    assert list(scripted(script, tools=[function])["calls"][0][1]) == ["a"]


@pytest.mark.slow
def test_a_templates_markup_is_written_with_its_own_tokens():
    spec = json.loads((ModelSource(SMALL_MODEL).folder / "tokenizer.json").read_text())
    size = len(spec["model"]["vocab"])
    for n, name in enumerate(("<tool_call>", "</tool_call>")):
        spec["added_tokens"].append(
            spec["added_tokens"][0] | {"id": size + n, "content": name, "special": False}
        )
    backend = RandomBackend(9999)
    backend.tokenizer = HuggingFaceTokenizer(spec, {"eos_token": "<|im_end|>"}, ())
    ids = chat(backend, TAGGED, tools=TOOLS, tool_choice=TOOLS[0])["token_ids"]
    assert (ids[0], ids[-1]) == (size, size + 1)


THINKING = template(opening="{{ '<think></think>' if not enable_thinking }}")


def thinker(script, **body):
    """Its script counts from the <think> that the prompt ends with."""
    return scripted("<think>\n" + script, THINKING, response_format=json_format(ANSWER), **body)


def test_a_reasoning_model_thinks_freely_and_then_answers_validly():
    choice = thinker('Hm, {no json}.</think>\n\n{"name": "Ana"}', logprobs=True)
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == (
        "Hm, {no json}.",
        '{"name": "Ana"}',
    )
    assert choice["usage"]["completion_tokens_details"]["reasoning_tokens"] == 22
    assert choice["usage"]["completion_tokens"] == len(choice["logprobs"]["content"]) == 22 + 15
    assert "reasoning_content" not in thinker("Hm", reasoning_effort="none", max_tokens=20)["message"]


@pytest.mark.parametrize("budget", [12, 13, 20, 60])
@pytest.mark.parametrize("script", ["Hm. " * 99, "Hm."], ids=["endless", "stops"])
def test_one_budget_covers_thought_and_answer(budget, script):
    choice = thinker(script, max_tokens=budget)
    jsonschema.validate(json.loads(choice["message"]["content"]), ANSWER)
    assert choice["usage"]["completion_tokens"] <= budget
    with pytest.raises(WireError, match="needs 12"):
        thinker(script, max_tokens=11)


def test_the_answer_gets_what_the_thought_leaves():
    answer = json.dumps({"name": "a b c d e f g h i j k l m n o p q r s"})
    assert thinker(f".</think>\n\n{answer}", max_tokens=60)["message"]["content"] == answer


def test_think_in_the_library_has_a_budget_of_its_own():
    with handrail.load("test:random", chat_template=template(opening="") + "<think>") as reasoner:
        with reasoner.stream("Go.", bool, think=9, max_tokens=5, logprobs=0) as stream:
            assert tuple(stream) == stream.result().tokens
        result = stream.result()
        closed = reasoner.ask("Go.", think=0, max_tokens=0, prompt_logprobs=0).prompt_logprobs
    assert (result.usage.thinking_tokens, result.text in ("true", "false"), bool(result.thinking)) == (
        9,
        True,
        True,
    )
    assert "".join(token.text for token in closed).endswith("<think>\n</think>\n\n")


def test_an_earlier_thought_is_the_templates_to_keep_or_drop():
    source = template(
        "{{ ' (%s)' % m.reasoning_content if m.reasoning_content }}",
        opening="{{ '</think>' if not enable_thinking }}",
    )
    for said in (
        {"content": "<think>\nHm.\n</think>\n\nYes."},
        {"content": "Yes.", "reasoning_content": "Hm."},
    ):
        messages = [{"role": "assistant", **said}, {"role": "user", "content": "Sure?"}]
        assert scripted("", source, messages=messages)["prompt"].startswith("assistant: Yes. (Hm.)")
