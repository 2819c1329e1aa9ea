"""A real `handrail serve`, in a process of its own."""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import record


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


class Server:
    def __init__(self, process, log_file, key):
        self.process, self._log_file = process, log_file
        self.port = int(until(lambda: re.search(r":(\d+)/v1", self.log))[1])
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    @property
    def log(self):
        return self._log_file.read_text()

    def post(self, route="/v1/chat/completions", text="Go.", **body):
        return self.http.post(route, json=chat_body(text, **body) if "chat" in route else body)

    def events(self, route="/v1/chat/completions", **body):
        *frames, done, _ = self.post(route, stream=True, **body).text.split("\n\n")
        assert done == "data: [DONE]"
        return [json.loads(frame.removeprefix("data: ")) for frame in frames if not frame.startswith(":")]

    def metric(self, name):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(
            each.value for family in families for each in family.samples if each.name == f"handrail_{name}"
        )

    def send(self, **body):
        """Sends a chat request on a connection that the caller reads, or not, and closes."""
        data = json.dumps(chat_body(**body)).encode()
        connection = socket.create_connection(("127.0.0.1", self.port))
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data)}\r\n\r\n"
        connection.sendall(head.encode() + data)
        return connection


def chat_body(text="Go.", **more):
    return {"messages": [{"role": "user", "content": text}], "temperature": 0, **more}


@contextmanager
def serving(*flags, model="test:random", key="none", setup="", ready=True):
    """`setup` is Python that runs in the server's process first."""
    code = f"{setup}\nfrom handrail.cli.main import main\nmain()"
    command = [sys.executable, "-c", code, "serve", "--model", str(model), "--port", "0", *map(str, flags)]
    with tempfile.TemporaryDirectory() as folder, (log_file := Path(folder) / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            server = Server(process, log_file, key)
            with server.http, server.client:
                until(lambda: not ready or server.http.get("/health").status_code == 200)
                yield server
        finally:
            process.kill()
            process.wait()


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": record(**properties)}}


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}}
