"""Prometheus metrics, named after vLLM's. No label holds anything that a client wrote."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from handrail.engine.request import RequestOutput

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_COUNTS = {
    "prompt_tokens": "prompt_tokens",
    "cached_tokens": "prefix_cache_hits",
    "output_tokens": "generation_tokens",
    **{name: name for name in ("forced_tokens", "thinking_tokens", "recomputed_tokens")},
}
_TIMES = {
    "request_queue_time": ["queue_seconds"],
    "request_prefill_time": ["prefill_seconds"],
    "request_decode_time": ["generate_seconds"],
    "time_to_first_token": ["queue_seconds", "prefill_seconds"],
    "e2e_request_latency": ["queue_seconds", "prefill_seconds", "generate_seconds"],
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._replies = Counter("handrail_http_requests", "Replies", ["route", "status"], registry=registry)
        self._jobs = Counter("handrail_jobs", "Jobs that have ended", ["finish_reason"], registry=registry)
        self._counts = {
            field: Counter(f"handrail_{name}", f"The {field} of jobs that have ended", registry=registry)
            for field, name in _COUNTS.items()
        }
        histogram = partial(Histogram, buckets=_SECONDS, registry=registry)
        self._times = [
            (histogram(f"handrail_{name}_seconds", " + ".join(fields)), fields)
            for name, fields in _TIMES.items()
        ]

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"handrail_{name}", meaning, registry=self._registry).set_function(read)

    def count_reply(self, route: str, status: int) -> None:
        self._replies.labels(route, str(status)).inc()

    def count_job(self, ended: Future[RequestOutput]) -> None:
        output = ended.result()
        self._jobs.labels(output.finish_reason).inc()
        for field, counter in self._counts.items():
            counter.inc(getattr(output.usage, field))
        for histogram, fields in self._times if output.tokens else ():
            histogram.observe(sum(getattr(output.usage, field) for field in fields))

    def text(self) -> bytes:
        return generate_latest(self._registry)
