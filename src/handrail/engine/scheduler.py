"""Plan: which tokens of which jobs enter the next pass. It touches no tensor.

Jobs are admitted in order of arrival, and only while a pass has room. So by the time a job is admitted,
the prompts before it are in the cache, or planned, and it reads only what is its own.
"""

import bisect
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from handrail.backends.protocol import ForwardBatch, Limits
from handrail.engine.assistant import MAX_ASSISTED_JOBS, Assistant
from handrail.engine.cache import Node, PrefixCache
from handrail.engine.drafts import Market
from handrail.engine.job import Job

#: Jobs admitted from the head of the queue at one time. Short jobs that skip the queue come on top.
MAX_RUNNING = 32
#: For this many passes after it arrives, a short job may skip the queue. One does so in each pass.
FRESH_PASSES = 8
#: A job is short if its uncached tokens fill no more than this many passes.
SHORT_PASSES = 2
#: After so many passes with no admission, the next job is let in even if it slows the others.
PATIENT_PASSES = 128
#: Of a large submission, only this many of the shortest prompts are considered for skipping.
_CANDIDATES = 8
_LONG_RUN_TOKENS = 32
_FEW_TOKENS = 32


@dataclass(slots=True)
class Branch:
    """Guessed tokens. `path` is the job's last node, which it does not pin, and then theirs."""

    tokens: list[int]
    path: list[Node]
    rows: range


@dataclass(slots=True)
class Plan:
    batch: ForwardBatch = field(default_factory=ForwardBatch)
    #: The positions that the pass computes for each job.
    computed: dict[Job, range] = field(default_factory=dict)
    #: For each job that gets logits, their places in the pass's. They are for the end of its path.
    answering: dict[Job, list[int]] = field(default_factory=dict)
    drafts: dict[Job, list[Branch]] = field(default_factory=dict)
    #: Tokens that were cached already, and are computed again only for their logits.
    scratch_keys: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Load:
    running_jobs: int
    waiting_jobs: int
    #: Cells that jobs hold, and those that are kept only in case a prompt comes again.
    held_tokens: int
    idle_tokens: int


class Scheduler:
    def __init__(self, limits: Limits, assistant: Assistant | None = None) -> None:
        self._assistant = assistant
        self.cache = PrefixCache(limits.cache_tokens, limits.branches)
        self._limits = limits
        # Both are kept oldest first.
        self._waiting: list[Job] = []
        self._running: list[Job] = []
        #: (the pass at which they arrived, candidates) for recent submissions.
        self._fresh: list[tuple[int, list[Job]]] = []
        self._submissions = 0
        self._passes = 0
        self._queue_moved_at = 0

    def __iter__(self) -> Iterator[Job]:
        return iter(self._running + self._waiting)

    def __bool__(self) -> bool:
        return bool(self._running or self._waiting)

    @property
    def load(self) -> Load:
        return Load(len(self._running), len(self._waiting), self.cache.pinned, self.cache.idle)

    def add(self, jobs: Sequence[Job]) -> None:
        self._submissions += 1
        for place, job in enumerate(jobs):
            job.order = (self._submissions, place)
        self._waiting += jobs
        self._fresh.append((self._passes, sorted(jobs, key=lambda job: job.prompt_length)[:_CANDIDATES]))

    def requeue(self, job: Job) -> None:
        """For a job that has its `order`."""
        bisect.insort(self._waiting, job, key=lambda job: job.order)

    def remove(self, job: Job) -> None:
        self._release(job)
        (self._running if job in self._running else self._waiting).remove(job)
        for _, candidates in self._fresh:
            if job in candidates:
                candidates.remove(job)

    def plan(self, now: float) -> Plan:
        """Answers may fill half a pass, younger prompts up to three quarters, and the oldest the rest."""
        plan, size = Plan(), self._limits.max_num_batched_tokens
        if self._waiting and (not self._running or self._waiting[0].order < self._running[0].order):
            self._admit(self._waiting[0])
        self._admit_short_job()
        readers = [job for job in self._running if job.reading]
        writers = sorted((job for job in self._running if not job.reading), key=lambda job: job.last_pass)
        for job in (job for job in writers if job.rests_until <= now):
            self._feed(job, plan, size // 2)
        for job in sorted(readers[1:], key=self._uncached):
            self._feed(job, plan, size * 3 // 4)
        for job in readers[:1]:
            self._feed(job, plan, size)
        while len(plan.batch) < size and self._waiting and self._has_room(self._waiting[0]):
            self._feed(self._admit(self._waiting[0]), plan, size)
        for job in [] if plan.batch else writers:
            self._feed(job, plan, size // 2)
        self._draft(plan)
        self._passes += 1
        if not self._waiting:
            self._queue_moved_at = self._passes
        return plan

    def _admit(self, job: Job) -> Job:
        if job is self._waiting[0]:
            self._queue_moved_at = self._passes
        self._waiting.remove(job)
        bisect.insort(self._running, job, key=lambda job: job.order)
        return job

    def _admit_short_job(self) -> None:
        self._fresh = [entry for entry in self._fresh if self._passes - entry[0] < FRESH_PASSES]
        for _, candidates in reversed(self._fresh[-4 * _CANDIDATES :]):
            for job in candidates:
                if job.last_pass < 0 and job not in self._running and self._make_way(job):
                    self._admit(job)
                    return

    def _make_way(self, job: Job) -> bool:
        """Whether a newcomer can skip the queue now."""
        cached, pinned = self.cache.match(job.tokens)
        short = len(job.tokens) - cached <= SHORT_PASSES * self._limits.max_num_batched_tokens
        # If an older job is about to read what this one needs next, leave that text to it.
        start = job.tokens[: cached + 1]
        if not short or any(other.reading and other.tokens[: cached + 1] == start for other in self._running):
            return False
        needed = len(job.tokens) - pinned
        # In a full pool, answers that have had a long run make way. They need room for this pass too.
        long_running = [other for other in self._running[1:] if other.output_tokens >= _LONG_RUN_TOKENS]
        while long_running and self.cache.available < needed + self._limits.max_num_batched_tokens:
            self._preempt(long_running.pop())
        return len(job.tokens) - self.cache.match(job.tokens)[1] <= self.cache.available

    def _has_room(self, job: Job) -> bool:
        overdue = self._passes - self._queue_moved_at >= PATIENT_PASSES
        if len(self._running) >= MAX_RUNNING * (1 + overdue):
            return False
        cached, shared = self.cache.match(job.tokens)
        # Leave each running job some cells to answer in, so that preemption stays rare.
        reserved = sum(other.unread + min(16, other.part.budget) for other in self._running)
        if len(job.tokens) - shared + reserved > self.cache.available:
            return False
        bearable, unread = self._limits.max_foreign_tokens, len(job.tokens) - cached
        if unread > _FEW_TOKENS and all(other.order[0] == job.order[0] for other in self._running):
            # Each token that it reads pays for the others' cells, and only their own caller waits for it.
            bearable = (
                bearable // 3 if unread < shared else min(bearable, bearable * 2 * _FEW_TOKENS // unread)
            )
        had_a_place = job.root.read_at is not None
        return overdue or had_a_place or self.cache.pinned - shared <= bearable

    def _uncached(self, job: Job) -> int:
        return job.unread if job.path else len(job.tokens) - self.cache.match(job.tokens)[0]

    def _feed(self, job: Job, plan: Plan, until_size: int) -> None:
        """Add as many of the job's unread tokens as fit before the pass has `until_size`."""
        batch, cache = plan.batch, self.cache
        if len(batch) >= until_size or job not in self._running:
            return
        before, rows = len(job.path), job.wanted_rows
        while len(job.path) < rows.start and cache.follow(job.path, job.tokens[len(job.path)]):
            pass
        start = len(job.path)
        while len(job.path) < rows.stop and len(batch) < until_size and self._find_cell(job, plan):
            if logits := len(job.path) in rows:
                plan.answering.setdefault(job, []).append(len(batch.logit_rows))
            plan.scratch_keys += cache.extend(job.path, job.tokens[len(job.path)], batch, logits=logits)
        if len(job.path) > start:
            plan.computed[job] = range(start, len(job.path))
            job.last_pass = self._passes
        else:  # Only a job in the pass may hold what the pass computes, in case it fails.
            cache.release(job.path, keep=before)

    def _draft(self, plan: Plan) -> None:
        batch, limits = plan.batch, self._limits
        drawing = [job for job in plan.answering if not (job.part.ending or job.unread or job.pauses)]
        assisted = self._assisted(plan, drawing)
        # A pass is spared only if the last of the jobs in it ends sooner.
        reward = limits.pass_cost_tokens / max(1, len(self._running))
        for job in drawing:
            part = job.part
            room = min(
                limits.max_num_batched_tokens - len(batch), self.cache.available, part.budget - len(part) - 1
            )
            market = Market(reward, limits.pass_cost_tokens // 2 - len(batch), room)
            guess = assisted.get(job, [])[:room]
            for tokens in (
                [guess] if guess else job.drafter.branches(job.tokens, len(part), part.guide, market)
            ):
                first, path = len(batch.logit_rows), job.path[-1:]
                for token in tokens:
                    plan.scratch_keys += self.cache.extend(path, token, batch, logits=True)
                plan.drafts.setdefault(job, []).append(
                    Branch(tokens, path, range(first, first + len(tokens)))
                )

    def _assisted(self, plan: Plan, drawing: list[Job]) -> dict[Job, list[int]]:
        if self._assistant is None:
            return {}
        try:
            self._assistant.read_along(plan.computed)
            room = self._limits.max_num_batched_tokens - len(plan.batch)
            return self._assistant.guess(drawing, room) if 0 < len(drawing) <= MAX_ASSISTED_JOBS else {}
        except Exception as error:  # No answer depends on it.
            logging.getLogger("handrail").warning(
                "The draft model failed with %s, and is left out.", type(error).__name__
            )
            self._assistant = None
            return {}

    def _release(self, job: Job) -> None:
        self.cache.release(job.path)
        if self._assistant:
            self._assistant.forget(job)

    def _find_cell(self, job: Job, plan: Plan) -> bool:
        """When the pool is full, younger jobs go back to the queue. So the oldest job always gets on."""
        while not self.cache.available:
            victim = next((other for other in reversed(self._running) if other not in plan.computed), job)
            if victim.order <= job.order:
                return False
            self._preempt(victim)
        return True

    def _preempt(self, job: Job) -> None:
        self._release(job)
        self._running.remove(job)
        self.requeue(job)
