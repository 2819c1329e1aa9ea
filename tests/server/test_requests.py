"""Each parameter, and each way to get one wrong."""

import json
import math
import re

import jsonschema
import pytest

from tests.helpers import record
from tests.serving import json_format, serving, tool

DIGITS = {"type": "string", "pattern": "^[0-9]{3}$"}
LAMP, STOCK = tool("set_lamp", on={"type": "boolean"}), tool("stock", item={"type": "string"})


def content(reply):
    return reply.json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("given", "pattern"),
    [
        ({"response_format": json_format(DIGITS)}, r'"\d{3}"'),
        ({"response_format": {"type": "json_object"}}, r"\{.*\}"),
        ({"response_format": {"type": "json_object", "schema": DIGITS}}, r'"\d{3}"'),
        ({"response_format": {"type": "text"}, "json_schema": DIGITS}, r'"\d{3}"'),
        ({"structured_outputs": {"json": json.dumps(DIGITS)}}, r'"\d{3}"'),
        ({"structured_outputs": {"choice": ["a b", "c"]}}, "a b|c"),
        ({"structured_outputs": {"grammar": 'root ::= s\ns ::= s "+" [0-9] | [0-9]'}}, r"\d(\+\d)*"),
        ({"guided_json": DIGITS}, r'"\d{3}"'),
        ({"guided_regex": "x[0-9]+"}, r"x\d+"),
        ({"guided_grammar": 'start: "a" | "b"'}, "a|b"),
        ({"grammar": 'root ::= "yes" | "no"'}, "yes|no"),
        ({"guided_choice": ["Y", "N"], "logit_bias": {"Y": -100}}, "N"),
        ({"guided_choice": ["1", "2", "3"], "logit_bias": [["1", False], [50, -100]]}, "3"),
        ({"logit_bias": {"70": 100}, "max_completion_tokens": 2}, "FF"),
        ({"logit_bias": {"70": 100}, "stop": "FFF", "user": "u", "mirostat": 0, "tools": None}, ""),
    ],
)
def test_each_peers_spelling_is_enforced(noise, given, pattern):
    assert re.fullmatch(pattern, content(noise.post(max_tokens=24, **given)), re.DOTALL)


@pytest.mark.parametrize(
    ("given", "param", "words"),
    [
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "wizard", "content": "a"}]}, "messages[0].role", "'user'"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "no content"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
            "'text'",
        ),
        ({"temperature": 2.5}, "temperature", "2"),
        ({"temperature": "1"}, "temperature", "number"),
        ({"max_tokens": 0}, "max_tokens", "1"),
        ({"n": 129}, "n", "128"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", "20"),
        ({"logit_bias": {"99999999": -5}}, "logit_bias", "99999999"),
        ({"logit_bias": [[1, 2, 3]]}, "logit_bias", "pairs"),
        ({"logit_bias": {"1": 101}}, "logit_bias", "-100"),
        ({"mirostat": 2}, "mirostat", "not supported"),
        ({"modalities": ["audio"]}, "modalities", "not supported"),
        ({"best_of": 3}, "best_of", "not supported"),
        ({"reasoning_effort": "high"}, "reasoning_effort", "no thinking"),
        (
            {"structured_outputs": {"whitespace_pattern": " *"}},
            "structured_outputs.whitespace_pattern",
            "not supp",
        ),
        ({"response_format": {"type": "json_schema"}}, "response_format", "no schema"),
        (
            {"response_format": json_format(record(a={"pattern": "^([a-z]+$"}))},
            "response_format",
            "/a/pattern",
        ),
        ({"response_format": json_format(DIGITS), "max_tokens": 4}, "max_tokens", "needs 5"),
        ({"json_schema": {}, "grammar": "root ::= [a]"}, "grammar", "both"),
        ({"guided_json": "nonsense"}, "guided_json", "JSON object"),
        ({"tool_choice": "required"}, "tool_choice", "no tool"),
        ({"tools": [LAMP, LAMP]}, "tools", "same name"),
        ({"tools": [LAMP], "tool_choice": STOCK}, "tool_choice", "'stock'"),
        ({"tools": [tool("bad", a={"type": 3})]}, "tools", "'bad'"),
        (
            {"tools": [{"type": "function", "function": {"name": "s", "parameters": DIGITS}}]},
            "tools",
            "an object",
        ),
        ({"tools": [LAMP], "guided_regex": "a"}, "guided_regex together with tools", "not supported"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_request_gets_a_400_that_names_its_cause(noise, given, param, words, stream):
    reply = noise.post(stream=stream, **given)
    error = reply.json()["error"]
    assert (reply.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert words in error["message"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{",
        b"\xff",
        b"[" * 100_000,
        b'{"a": ' * 200 + b"1" + b"}" * 200,
        b'{"seed": 1e999}',
        b'{"\\ud800": 1}',
        b"1" * 9999,
    ],
    ids=range(9),
)
def test_a_body_that_is_no_request_gets_a_400(noise, body):
    for route in (
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/v1/ask",
        "/tokenize",
        "/detokenize",
    ):
        reply = noise.http.post(route, content=body)
        assert (reply.status_code, sorted(reply.json()["error"])) == (
            400,
            ["code", "message", "param", "type"],
        )


def test_unknown_routes_and_methods_have_openais_shape(noise):
    assert [noise.http.get(path).status_code for path in ("/v1/embeddings", "/v1/ask")] == [404, 405]
    assert "/v1/ask" in noise.http.get("/nothing").json()["error"]["message"]
    assert "ChatRequest" in noise.http.get("/openapi.json").json()["components"]["schemas"]


def test_an_answer_that_the_budget_closed_is_valid_and_says_so(real):
    schema = record(
        story={"type": "string", "minLength": 1}, words={"type": "array", "items": {"type": "string"}}
    )
    [choice] = real.post(
        text="Tell a very long story.", response_format=json_format(schema), max_tokens=14
    ).json()["choices"]
    jsonschema.validate(json.loads(choice["message"]["content"]), schema)
    assert (choice["finish_reason"], choice["handrail"]["shortened"][0]) == ("length", "/story")
    assert choice["handrail"]["usage"]["output_tokens"] <= 14


def test_usage_is_the_same_streamed_plain_cold_and_warm(noise):
    asked = {
        "text": "Not asked before.",
        "max_tokens": 9,
        "n": 2,
        "temperature": 1,
        "seed": 5,
        "return_token_ids": True,
    }
    cold = noise.post(**asked).json()
    *chunks, last = noise.events(**asked, stream_options={"include_usage": True})
    counts = [
        {name: each["usage"][name] for name in cold["usage"] if name.endswith("tokens")}
        for each in (cold, last)
    ]
    assert counts[0] == counts[1]
    assert (last["choices"], {chunk["usage"] for chunk in chunks}) == ([], {None})
    assert last["usage"]["prompt_tokens_details"]["cached_tokens"] == len(chunks[0]["prompt_token_ids"]) - 1
    for index, choice in enumerate(cold["choices"]):
        own = [each for chunk in chunks for each in chunk["choices"] if each["index"] == index]
        assert [id_ for each in own for id_ in each.get("token_ids", [])] == choice["token_ids"]
    assert cold["usage"]["completion_tokens"] == sum(len(choice["token_ids"]) for choice in cold["choices"])
    assert cold["choices"][0]["token_ids"] != cold["choices"][1]["token_ids"]


def test_logprob_bytes_are_the_tokens_own(real):
    deltas = [
        chunk["choices"][0] for chunk in real.events(guided_choice=["🦩𠮷"], logprobs=True, top_logprobs=2)
    ]
    entries = [entry for each in deltas if each["logprobs"] for entry in each["logprobs"]["content"]]
    assert "".join(each["delta"].get("content", "") for each in deltas) == "🦩𠮷"
    assert bytes(byte for entry in entries for byte in entry["bytes"]) == "🦩𠮷".encode()
    assert "\ufffd" not in json.dumps(entries, ensure_ascii=False)


@pytest.mark.parametrize("mode", [{"logprobs_mode": "sampled"}, {"post_sampling_probs": True}])
def test_sampled_logprobs_hold_only_legal_tokens(real, mode):
    reply = real.post(
        guided_choice=["A", "B", "C"], temperature=1, logprobs=True, top_logprobs=20, **mode
    ).json()
    top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    assert sorted(each["token"] for each in top) == ["A", "B", "C"]
    assert sum(math.exp(each["logprob"]) for each in top) == pytest.approx(1)


def test_a_streamed_call_is_indexed_named_once_and_keeps_its_logprobs(real):
    asked = {"text": "Switch the lamp on.", "tools": [STOCK, LAMP], "tool_choice": LAMP, "logprobs": True}
    [plain] = real.post(**asked).json()["choices"]
    deltas = [chunk["choices"][0] for chunk in real.events(**asked)]
    first, *rest = calls = [call for each in deltas for call in each["delta"].get("tool_calls", [])]
    assert (first["function"]["name"], first["id"][:5], {call["index"] for call in calls}) == (
        "set_lamp",
        "call_",
        {0},
    )
    assert all(set(call) == {"index", "function"} and "name" not in call["function"] for call in rest)
    assert (
        "".join(call["function"]["arguments"] for call in calls)
        == plain["message"]["tool_calls"][0]["function"]["arguments"]
    )
    streamed = [entry["id"] for each in deltas if each["logprobs"] for entry in each["logprobs"]["content"]]
    assert streamed == [entry["id"] for entry in plain["logprobs"]["content"]]
    assert len(streamed) == plain["handrail"]["usage"]["output_tokens"]


def test_a_start_token_comes_once_and_a_long_prompt_is_refused(tiny_model, tmp_path):
    (template := tmp_path / "t.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
    with serving("--chat-template", template, "--context-tokens", 128, model=tiny_model()) as server:
        ids = server.post(max_tokens=1, return_token_ids=True).json()["prompt_token_ids"]
        assert ids[1:] == server.post("/tokenize", content="Go.").json()["tokens"]
        error = server.post(text="Sheep graze. " * 200).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert re.search(r"has \d+ tokens.*holds 128", error["message"])


def test_a_prediction_changes_only_the_counts(noise):
    plain = noise.post(guided_regex="[a-z]{40}")
    parts = [{"type": "text", "text": content(plain)[:9]}, {"type": "text", "text": content(plain)[9:]}]
    predicted = noise.post(guided_regex="[a-z]{40}", prediction={"type": "content", "content": parts})
    details = predicted.json()["usage"]["completion_tokens_details"]
    assert (content(predicted), details["rejected_prediction_tokens"]) == (content(plain), 0)
    assert details["accepted_prediction_tokens"] > 30
