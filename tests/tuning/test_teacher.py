import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from handrail.errors import InputError, ModelError
from handrail.evaluation.arguments import inputs_of
from handrail.evaluation.dataset import Dataset
from handrail.tuning import server_teacher, teacher
from handrail.tuning.progress import Reporter
from tests.helpers import record
from tests.serving import serving

NAME = {"type": ["string", "null"]}
QUESTIONS = [
    {"id": "who", "prompt": "Who?", "schema": record(name=NAME, city=NAME)},
    {"id": "mood", "prompt": "Mood?", "choice": ["calm", "angry"]},
]
#: The reply to each question, as its tokens and their probabilities.
TOKENS = {
    "Who?": [('{"name":', 0.1), ('"Zoë"', 0.9), (',"city":', 1), ('"Leeds"', 0.3), ("}", 1)],
    "Mood?": [('{"answer": ', 1), ('"calm"', 0.8), ("}", 1)],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((body, self.headers["authorization"], list(self.server.said)))
        if status := self.server.refusal(body):
            return self.reply(status, {"error": {"message": "No."}})
        tokens = next(each for name, each in self.server.tokens.items() if name in str(body["messages"]))
        content = [
            {"token": text, "logprob": math.log(p), "bytes": list(text.encode())} for text, p in tokens
        ]
        choice = {"message": {"content": "".join(text for text, _ in tokens)}, "finish_reason": "stop"}
        self.reply(
            200, {"choices": [choice | {"logprobs": {"content": content} if "logprobs" in body else None}]}
        )

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(server_teacher, "_RETRIES", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.url, own.models, own.tokens = f"http://127.0.0.1:{own.server_port}", ["big"], dict(TOKENS)
        own.requests, own.said, own.refusal = [], [], lambda body: None
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()


def labels(url, said, *, model=None, least=None, overwrite=False, confirm=lambda: None, **options):
    records = [{"id": n, "text": f"Call {n}."} for n in range(3)]
    reporter, chosen = (
        Reporter(said.append, said.append, False, confirm),
        teacher.teacher_of(url, model, least),
    )
    with (
        inputs_of(records, QUESTIONS, "student", **options) as (source, task),
        Dataset(source, task, needs_gold=False) as dataset,
    ):
        labelled = teacher.labelled_by(chosen, dataset, task, Path("out"), overwrite, reporter)
        return [[question.gold for question in each.questions] for each in labelled]


def test_only_confident_fields_become_labels_and_the_user_is_told_first(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone")
    assert labels(server.url, server.said, system="Be brief.") == [[{"name": ["Zoë"]}, {"": ["calm"]}]] * 3
    body, key, said_before = server.requests[0]
    assert "3 records will be sent to big on 127.0.0.1" in said_before[0]
    assert body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert "for-openai-alone" not in key


def test_nothing_is_sent_to_another_machine_if_the_user_declines(server, monkeypatch):
    def decline():
        raise KeyboardInterrupt

    assert not any(map(teacher._is_loopback, ["example.com", "192.0.2.1", "localhost.example.com"]))
    monkeypatch.setattr(teacher, "_is_loopback", lambda _: False)
    with pytest.raises(KeyboardInterrupt):
        labels(server.url, server.said, confirm=decline)
    assert "leave this machine" in server.said[0]
    assert server.requests == []


def test_after_a_failure_no_answer_is_asked_for_twice(server):
    server.refusal = lambda body: 500 * ("Call 2" in str(body))
    with pytest.raises(ModelError, match="failed"):
        labels(server.url, [])
    server.requests, server.refusal = [], lambda body: None
    assert len(labels(server.url, [], overwrite=True)) == 3
    assert len(server.requests) == 2
    with pytest.raises(InputError, match="differs in system"):
        labels(server.url, [], system="Another.")
    labels(server.url, [], system="Another.", overwrite=True)
    assert len(server.requests) == 8


def test_a_server_without_log_probabilities_is_used_with_a_warning(server):
    server.refusal = lambda body: 400 * ("logprobs" in body)
    assert labels(server.url, server.said)[0][0] == {"name": ["Zoë"], "city": ["Leeds"]}
    assert "no log-probabilities" in " ".join(server.said)


@pytest.mark.parametrize("reply", ['{"name": 5, "city": null}', "Sorry.", '{"name": "a", "name": "b"'])
def test_an_answer_that_breaks_its_schema_is_no_label(server, reply):
    server.tokens["Who?"] = [(reply, 1)]
    assert labels(server.url, server.said)[0] == [{}, {"": ["calm"]}]
    assert "failed on some questions" in " ".join(server.said)


@pytest.mark.parametrize(("status", "message"), [(401, "HANDRAIL_TEACHER_API_KEY"), (307, "failed")])
def test_a_refusal_or_a_redirect_stops_the_run(server, monkeypatch, status, message):
    monkeypatch.setenv("HANDRAIL_TEACHER_API_KEY", "secret")
    server.refusal = lambda body: status
    with pytest.raises(ModelError, match=message):
        labels(server.url, [])
    assert {key for _, key, _ in server.requests} == {"Bearer secret"}
    assert len(server.requests) <= 2


def test_one_of_several_models_must_be_named(server):
    server.models = ["big", "bigger"]
    with pytest.raises(ModelError, match=r"--teacher-model.*big, bigger"):
        labels(server.url, [])
    labels(server.url, [], model="bigger")
    assert server.requests[0][0]["model"] == "bigger"


@pytest.mark.slow
def test_handrails_own_server_can_teach(server):
    with serving() as own:
        found = labels(own.url, [], least=0, max_tokens=2000)
    assert [mood[""][0] in ("calm", "angry") for _, mood in found] == [True] * 3
