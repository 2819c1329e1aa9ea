"""Limits, clients that misbehave, and the server's life."""

import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.serving import chat_body, json_format, serving, until

pytestmark = pytest.mark.slow

ENDLESS = {"guided_regex": "[a-z]{20000}", "max_tokens": 20_000}
CARD = "4111111111111111"


def patched_forward(line):
    """Setup code that runs a line before each forward pass."""
    return (
        "import time\nfrom handrail.backends.random import RandomBackend as B\nforward = B.forward\n"
        f"def patched(self, batch):\n    {line}\n    return forward(self, batch)\nB.forward = patched"
    )


SLOW = patched_forward("time.sleep(0.01)")


def is_idle(server):
    names = ("num_requests_running", "num_requests_waiting", "kv_cells_held", "open_requests")
    return not any(map(server.metric, names))


def test_the_key_guards_all_but_health():
    with serving("--api-key", "sesame", key="sesame") as server:
        for path in ("/v1/models", "/metrics", "/openapi.json", "/nothing", "/health/../metrics"):
            for key in ("", "Bearer open", "sesame", "Bearer sésame".encode()):
                reply = server.http.get(path, headers={"authorization": key})
                assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")
        assert server.http.get("/health", headers={"authorization": ""}).json() == {"status": "ok"}
        assert server.post(max_tokens=1).status_code == 200


def test_each_limit_has_its_status():
    with serving("--max-body-bytes", 999, "--max-queue", 2, "--max-jobs", 3, setup=SLOW) as server:
        assert server.post(text="a" * 999).status_code == 413
        assert server.http.post("/v1/ask", content=iter([b" " * 600] * 2)).status_code == 413
        assert (
            server.post(n=4).status_code
            == server.post("/v1/completions", prompt=["a", "b"], n=2).status_code
            == 400
        )
        assert server.http.post("/v1/ask", json={"text": "a", "questions": ["b"] * 4}).status_code == 400
        with server.send(**ENDLESS), server.send(**ENDLESS):
            until(lambda: server.metric("num_requests_running") == 2)
            full = server.post(max_tokens=1)
            assert (full.status_code, full.headers["retry-after"]) == (429, "1")
            assert server.http.get("/health").status_code == 200
        until(lambda: is_idle(server))
        assert server.post(max_tokens=1).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_job_running_or_queued(stream):
    with serving("--context-tokens", 30_000, setup=SLOW) as server:
        with server.send(text="a" * 9000, stream=stream, **ENDLESS):
            until(lambda: server.metric("num_requests_running"))
            with server.send(text="b" * 25_000, stream=stream):
                until(lambda: server.metric("num_requests_waiting"))
            until(lambda: server.metric("jobs_total") == 1)
            assert (server.metric("num_requests_waiting"), server.metric("num_requests_running")) == (0, 1)
        until(lambda: is_idle(server))
        assert server.metric("generation_tokens_total") < 20_000
        assert "Traceback" not in server.log


def test_a_reader_that_takes_nothing_holds_up_nobody(noise):
    before = noise.metric("jobs_total")
    with noise.send(stream=True, logprobs=True, top_logprobs=20, guided_regex="[a-z]{8000}", max_tokens=8000):
        until(lambda: noise.metric("jobs_total") > before)
        assert noise.post(max_tokens=5).status_code == 200
        assert (noise.metric("open_requests"), noise.metric("kv_cells_held")) == (1, 0)
    until(lambda: is_idle(noise))


def test_schemas_that_are_slow_to_compile_hold_up_nobody_and_are_dropped_with_their_clients():
    endless = (
        "from handrail.constraints.schemas import schema\nfrom handrail.constraints.pacing import pace\n"
        "lower = schema.Lowering\ndef slow(documents, algebra):\n"
        "    while 'slow' in documents.keys: pace()\n    return lower(documents, algebra)\n"
        "schema.Lowering = slow"
    )
    with serving(setup=endless) as server:
        connections = [server.send(response_format=json_format({"slow": n})) for n in range(50)]
        until(lambda: server.metric("open_requests") == 50)
        assert (
            server.post(response_format=json_format({"const": 7})).json()["choices"][0]["message"]["content"]
            == "7"
        )
        for connection in connections:
            connection.close()
        until(lambda: is_idle(server))


def test_jobs_that_overfill_the_cache_together_all_finish():
    pattern = "([a-z]{3,8}, ){20}end"
    with serving("--context-tokens", 300) as server, ThreadPoolExecutor(6) as pool:
        replies = pool.map(
            lambda n: server.post(text=str(n), guided_regex=pattern, max_tokens=220).json(), range(6)
        )
        assert all(re.fullmatch(pattern, reply["choices"][0]["message"]["content"]) for reply in replies)
        assert is_idle(server)


def test_sigterm_lets_open_requests_finish_and_takes_no_more():
    with serving(setup=SLOW) as server, ThreadPoolExecutor(1) as pool:
        open_request = pool.submit(server.events, guided_regex="[a-z]{200}")
        until(lambda: server.metric("num_requests_running"))
        server.process.send_signal(signal.SIGTERM)
        until(lambda: server.http.get("/health").json()["status"] == "draining")
        assert server.post().status_code == server.http.get("/health").status_code == 503
        assert open_request.result()[-1]["choices"][0]["finish_reason"] == "stop"
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_request_that_outlasts_the_server_is_told_so(sent, status):
    with serving("--drain-seconds", 0.1, setup=SLOW) as server, ThreadPoolExecutor(2) as pool:
        plain, streamed = pool.submit(server.post, **ENDLESS), pool.submit(server.events, **ENDLESS)
        until(lambda: server.metric("num_requests_running") == 2)
        server.process.send_signal(sent)
        assert plain.result().status_code == 503
        assert "stopped" in streamed.result()[-1]["error"]["message"]
        assert server.process.wait(60) == status


def test_health_is_503_while_loading_and_once_broken():
    with serving(
        setup="import time, handrail.api.loading as m\nm.load = lambda *a, **k: time.sleep(999)", ready=False
    ) as server:
        assert server.http.get("/health").json()["status"] == "loading"
        assert server.post().status_code == server.http.get("/health").status_code == 503
        server.process.terminate()
        assert server.process.wait(60) == 0
    with serving(setup=patched_forward("raise SystemExit")) as server:
        assert server.post().status_code == 500
        assert (server.http.get("/health").status_code, server.http.get("/health").json()["status"]) == (
            503,
            "broken",
        )


def test_a_server_that_cannot_start_says_why():
    def last_line(*flags):
        done = subprocess.run(
            [sys.executable, "-m", "handrail", "serve", *flags], capture_output=True, text=True, timeout=99
        )
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
        return done.stderr.splitlines()[-1]

    assert "No such model" in last_line("--port", "0", "--model", "./no/such/folder")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in last_line("--port", str(taken.getsockname()[1]), "--model", "test:random")


def test_no_prompt_or_answer_reaches_the_log_or_the_metrics():
    setup = patched_forward("assert 33 not in batch.tokens, bytes(t % 256 for t in batch.tokens)")
    setup += (
        "\nfrom handrail.wire import tokens\ntokens.tokenize = lambda request, served: {}[request.prompt]"
    )
    with serving(setup=setup) as server:
        statuses = [
            server.post(text=CARD, model=CARD, user=CARD, guided_choice=[CARD]).status_code,
            server.post(text=CARD, temperature=CARD, **{CARD: CARD}).status_code,
            server.post(text=f"{CARD}!").status_code,
            server.post("/tokenize", prompt=CARD).status_code,
            server.http.post(f"/{CARD}?q={CARD}", json=chat_body(CARD)).status_code,
            server.http.get(f"/v1/models/{CARD}").status_code,
        ]
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(f"{CARD} nonsense\r\n\r\n".encode())
            connection.recv(99)
        assert statuses == [200, 400, 500, 500, 404, 200]
        assert "KeyError" in server.log
        assert CARD not in server.log + httpx.get(f"{server.url}/metrics", trust_env=False).text
