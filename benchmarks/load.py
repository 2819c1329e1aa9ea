"""The server under many clients, of which some send nonsense and some leave; then under Schemathesis."""

import argparse
import asyncio
import contextlib
import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from typing import Any

import httpx
import jsonschema

from benchmarks.environments import environment
from benchmarks.server_process import metrics, serving

ROUTE = "/v1/chat/completions"
MALFORMED: list[dict[str, Any]] = [
    {"messages": []},
    {"temperature": "hot"},
    {"logit_bias": {"99999999": 1}},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": {"pattern": "("}}}},
    {"messages": [{"role": "user", "content": "word " * 9000}]},
    {"max_tokens": 1},
]


def schema_for(number: int) -> dict[str, Any]:
    """There are more of them than the server keeps compiled."""
    properties = {
        "name": {"type": "string"},
        "count": {"type": "integer", "minimum": 0, "maximum": number % 300},
    }
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


async def one_request(client: httpx.AsyncClient, number: int) -> str:
    """What came of it."""
    chance, schema = random.Random(number), schema_for(number)
    body: dict[str, Any] = {
        "messages": [{"role": "user", "content": f"Order {number}: name a fruit, and count it."}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}},
        "max_tokens": chance.randint(12, 24),
        "stream": chance.random() < 0.5,
        "logprobs": chance.random() < 0.2,
    }
    if number % 10 == 0:
        data = json.dumps(body | chance.choice(MALFORMED))
        reply = await client.post(ROUTE, content=data[:-1] if chance.random() < 0.2 else data)
        return f"malformed: {reply.status_code}"
    if number % 10 == 5:
        endless = {"response_format": None, "max_tokens": 2000, "ignore_eos": True}
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(client.post(ROUTE, json=body | endless), chance.uniform(0.01, 5))
            return "meant to leave, but was answered"
        return "left"
    reply = await client.post(ROUTE, json=body)
    try:
        if body["stream"]:
            chunks = [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]
            text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        else:
            text = reply.json()["choices"][0]["message"]["content"]
        jsonschema.validate(json.loads(text), schema)
    except (KeyError, ValueError, jsonschema.ValidationError):
        return f"INVALID: {reply.status_code}"
    return "valid"


async def run(url: str, clients: int, requests: int) -> tuple[Counter[str], list[float]]:
    """What came of the requests, and the server's resident MiB at each tenth of them."""
    outcomes, memory, numbers = Counter[str](), [], iter(range(requests))

    async def keep_asking(client: httpx.AsyncClient) -> None:
        for number in numbers:
            outcome = await one_request(client, number)
            outcomes[outcome] += 1
            if outcomes.total() % (requests // 10) == 0:
                memory.append(
                    (await asyncio.to_thread(metrics, url))["process_resident_memory_bytes"] / 2**20
                )

    async with httpx.AsyncClient(
        base_url=url, timeout=600, limits=httpx.Limits(max_connections=None)
    ) as client:
        await asyncio.gather(*(keep_asking(client) for _ in range(clients)))
    return outcomes, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--examples", type=int, default=300, help="Schemathesis's, for each route")
    args = parser.parse_args()
    with serving(args.model, "--context-tokens", "4096") as url:
        outcomes, memory = asyncio.run(run(url, args.clients, args.requests))
        time.sleep(2)
        after = metrics(url)
    failures = sum(
        n for name, n in after.items() if name.startswith("handrail_http_requests_total") and ",5" in name
    )
    print(
        dict(outcomes), f"5xx: {failures:.0f}", f"cells held: {after['handrail_kv_cells_held']:.0f}", sep="\n"
    )
    print("resident MiB at each tenth:", *(f"{each:.0f}" for each in memory), flush=True)

    fuzzer = [str(environment("schemathesis") / "schemathesis"), "run", "--checks", "not_a_server_error"]
    with serving("test:random", "--context-tokens", "1024") as url, tempfile.TemporaryDirectory() as folder:
        options = ["--max-examples", str(args.examples), "--seed", "0", "--request-timeout", "120"]
        fuzzed = subprocess.run([*fuzzer, *options, f"{url}/openapi.json"], cwd=folder, check=False)
    expected = {"valid", "left", "malformed: 400"}
    raise SystemExit(
        bool(fuzzed.returncode or failures or after["handrail_kv_cells_held"] or outcomes.keys() - expected)
    )


if __name__ == "__main__":
    main()
