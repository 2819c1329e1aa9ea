"""A smaller model with the same vocabulary, which guesses what the real one will draw."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from handrail.backends.protocol import Backend, ForwardBatch
from handrail.engine.cache import Node, PrefixCache
from handrail.engine.job import Job
from handrail.types import Floats

#: With more answers in a pass, a guess spares too little of it.
MAX_ASSISTED_JOBS = 4
_MOST_GUESSES = 6
#: A job whose first guess was wrong so often in a row gets a guess only in every eighth pass.
_PATIENCE = 3


@dataclass(slots=True)
class _Shadow:
    path: list[Node] = field(default_factory=list)
    #: The job's length at the last guess, and that guess.
    start: int = 0
    guess: list[int] = field(default_factory=list)
    length: int = 2
    misses: int = 0


class Assistant:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._cache = backend, PrefixCache(backend.limits.cache_tokens)
        self._shadows: dict[Job, _Shadow] = {}

    def read_along(self, jobs: Iterable[Job]) -> None:
        """Keep up with the real model's reading, a pass at a time."""
        self._feed(
            {job: job.tokens[: min(len(job.path), job.prompt_length - 1)] for job in jobs}, logits=False
        )

    def guess(self, jobs: list[Job], room: int) -> dict[Job, list[int]]:
        """With the job's own random numbers, so that a sampled token can be foreseen too."""
        wanted = {
            job: min(self._length(job), room // len(jobs), job.part.budget - len(job.part) - 1)
            for job in jobs
        }
        guesses: dict[Job, list[int]] = {job: [] for job in jobs}
        going = [job for job in jobs if wanted[job] > 0]
        while going:
            rows, going = self._feed({job: job.tokens + guesses[job] for job in going}, logits=True), []
            for job, logits in rows.items():
                guess, guide = guesses[job], job.part.guide
                token = job.sampler.foresee(logits, [*job.part.written.ids, *guess])
                if more := guide.lookahead.after(guess, token, logits) if guide else [token]:
                    guess += more
                    going += [job] * (len(guess) < wanted[job] and token not in job.sampler.stop_ids)
        for job, guess in guesses.items():
            del guess[max(0, min(room // len(jobs), job.part.budget - len(job.part) - 1)) :]
            self._shadows[job].start, self._shadows[job].guess = len(job.tokens), guess
        return guesses

    def forget(self, job: Job) -> None:
        if shadow := self._shadows.pop(job, None):
            self._cache.release(shadow.path)

    def _length(self, job: Job) -> int:
        """Longer after a guess that was right, and shorter after one that was not."""
        shadow = self._shadows.setdefault(job, _Shadow())
        if guess := shadow.guess:
            came = job.tokens[shadow.start : shadow.start + len(guess)]
            shadow.length = (
                min(_MOST_GUESSES, shadow.length + 1) if came == guess else max(1, shadow.length - 1)
            )
            shadow.misses = 0 if came[:1] == guess[:1] else shadow.misses + 1
        return shadow.length if shadow.misses < _PATIENCE or job.forward_passes % 8 == 0 else 0

    def _feed(self, texts: dict[Job, list[int]], *, logits: bool) -> dict[Job, Floats]:
        """One pass. It gives the logits after each text whose end it reaches."""
        cache, limits, batch, scratch, ends = self._cache, self._backend.limits, ForwardBatch(), [], []
        for job, tokens in texts.items():
            path, last = self._shadows.setdefault(job, _Shadow()).path, len(tokens) - logits
            if not logits and len(path) >= last:
                continue
            # Only the answer's part can have changed.
            same = next(
                (n for n in range(job.prompt_length, min(len(path), last)) if path[n].token != tokens[n]),
                last,
            )
            cache.release(path, same)
            while len(path) < last and cache.follow(path, tokens[len(path)]):
                pass
            while (
                len(path) < min(len(tokens), limits.max_model_len)
                and len(batch) < limits.max_num_batched_tokens
                and cache.available
            ):
                scratch += cache.extend(path, tokens[len(path)], batch, logits=len(path) == last)
            ends += [job] * (logits and len(path) == len(tokens))
        if not batch:
            return {}
        cache.return_cells(len(scratch))
        self._backend.drop(cache.take_evicted())
        rows = self._backend.forward(batch)
        self._backend.drop(scratch)
        return dict(zip(ends, rows, strict=True))
