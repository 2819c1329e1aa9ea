"""The server's settings."""

from dataclasses import dataclass, field

from handrail.wire.served import DEFAULT_MAX_JOBS, DEFAULT_MAX_TOKENS


@dataclass(frozen=True, slots=True)
class Config:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    aliases: tuple[str, ...] = ()
    max_tokens: int = DEFAULT_MAX_TOKENS
    max_body_bytes: int = 8 << 20
    #: Requests that are being prepared, waiting or running.
    max_queue: int = 256
    max_jobs: int = DEFAULT_MAX_JOBS
    drain_seconds: float = 120
    #: The timeout for a client to send its body, or to read the next part of its reply.
    client_seconds: float = 60

    @property
    def max_open_jobs(self) -> int:
        return max(4 * self.max_jobs, self.max_queue)
