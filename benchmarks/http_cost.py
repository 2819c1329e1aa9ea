"""Concurrent chat requests that share a transcript, against the same `ask_all` in process."""

import argparse
import asyncio
import time
from pathlib import Path

import openai

import handrail
from benchmarks.server_process import serving
from benchmarks.workload import MAX_TOKENS, MODEL, SYSTEM, Call, read_calls


async def over_http(client: openai.AsyncOpenAI, call: Call) -> int:
    replies = await asyncio.gather(
        *(
            client.chat.completions.create(
                model="local",
                messages=[
                    {"role": "system", "content": SYSTEM},
                    {"role": "user", "content": f"{call.transcript}\n\n{question['prompt']}"},
                ],
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "out", "schema": question["schema"]},
                },
                temperature=0,
                max_tokens=MAX_TOKENS,
            )
            for question in call.questions
        )
    )
    return sum(reply.usage.completion_tokens for reply in replies if reply.usage)


async def compare(model: handrail.Model, url: str, calls: list[Call]) -> None:
    seconds, tokens = [0.0, 0.0], [0, 0]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        for number, call in enumerate(calls):
            for way in (number % 2, 1 - number % 2):
                started = time.perf_counter()
                written = (
                    await over_http(client, call)
                    if way
                    else sum(r.usage.output_tokens for r in call.answer(model))
                )
                if number:  # The first call warms both up.
                    seconds[way] += time.perf_counter() - started
                    tokens[way] += written
    print(f"in process: {seconds[0]:.1f} s, {tokens[0]} output tokens")
    print(f"over HTTP: {seconds[1]:.1f} s, {tokens[1]} output tokens; ratio {seconds[1] / seconds[0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--model", default=MODEL)
    args = parser.parse_args()
    with handrail.load(args.model) as model, serving(args.model) as url:
        asyncio.run(compare(model, url, read_calls(args.calls, args.count + 1)))


if __name__ == "__main__":
    main()
