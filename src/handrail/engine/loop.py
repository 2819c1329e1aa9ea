"""The loop: plan, forward, advance. A single request is a batch of one."""

import time
from collections import deque
from collections.abc import Sequence

from handrail.backends.protocol import Backend
from handrail.engine.advance import BadLogitsError, advance, begin
from handrail.engine.assistant import Assistant
from handrail.engine.errands import errand_for
from handrail.engine.job import Job
from handrail.engine.leases import Leases
from handrail.engine.scheduler import Load, Plan, Scheduler
from handrail.errors import GenerationError, HandrailError, first_line
from handrail.types import FinishReason, Floats

# A job whose constraint takes longer over one step then leaves twice that time to the others.
_SLOW_STEP_SECONDS = 0.02


class Engine:
    def __init__(self, backend: Backend, draft: Backend | None = None) -> None:
        self._backend = backend
        self._scheduler = Scheduler(backend.limits, Assistant(draft) if draft else None)
        self._cache = self._scheduler.cache
        self.leases = Leases(self._cache)
        #: Queued jobs that have yet to begin, or to go on after a wave of their errand.
        self._due = deque[Job]()

    @property
    def busy(self) -> bool:
        return bool(self._scheduler)

    @property
    def load(self) -> Load:
        """Any thread may read it."""
        return self._scheduler.load

    def add(self, jobs: Sequence[Job]) -> None:
        self.leases.tidy()
        self._scheduler.add(jobs)
        self._due += jobs
        self._attend()

    def step(self) -> None:
        self._expire()
        self._attend()
        plan = self._scheduler.plan(time.perf_counter())
        if plan.batch and (logits := self._forward(plan)) is not None:
            self._advance(plan, logits)
        self._attend()

    def _advance(self, plan: Plan, logits: Floats) -> None:
        for job, rows in plan.answering.items():
            branches, started_at = plan.drafts.get(job, []), time.thread_time()
            try:
                try:
                    right = advance(job, logits, rows, branches, self._backend.tokenizer.vocabulary)
                finally:
                    for branch in branches:
                        self._cache.discard(branch.path, len(branch.tokens))
                self._cache.discard(job.path, len(job.path) - right)
                self._next_wave(job)
            except Exception as error:
                self._finish(job, "error", _explained(error, "Choosing a token"))
                if isinstance(error, BadLogitsError):
                    self.clear_cache()
                continue
            if (spent := time.thread_time() - started_at) > _SLOW_STEP_SECONDS:
                job.rests_until = time.perf_counter() + 2 * spent
            self._publish(job)

    def clear_cache(self) -> None:
        self._cache.clear()
        self._backend.drop(self._cache.take_evicted())

    def cancel_all(self) -> None:
        for job in self._scheduler:
            self._finish(job, "cancelled", GenerationError("The model was closed before the job finished."))
        self._attend()

    def _attend(self) -> None:
        while self._due:
            job = self._due.popleft()
            outcomes = (each.future.result() for each in job.wave)
            if failed := next((each for each in outcomes if each.failure), None):
                self._finish(job, failed.finish_reason, failed.failure)
                continue
            try:
                if not (job.errand or job.helpers):
                    begin(job)
                self._next_wave(job)
            except Exception as error:
                self._finish(job, "error", _explained(error, "Choosing a token"))
            else:
                self._publish(job)

    def _next_wave(self, job: Job) -> None:
        """Set `job.wave` to the jobs that it must wait for now, if any."""
        job.wave = ()
        while errand := job.errand or errand_for(job, self._backend.tokenizer):
            job.errand, job.wave = errand, next(errand, ())
            if job.wave:
                return
            job.errand = None
            begin(job)

    def _forward(self, plan: Plan) -> Floats | None:
        started_at = time.perf_counter()
        self._cache.return_cells(len(plan.scratch_keys))
        self._backend.drop(self._cache.take_evicted())
        try:
            logits = self._backend.forward(plan.batch)
        except Exception as error:
            for job in plan.computed:
                for branch in plan.drafts.get(job, ()):
                    self._cache.release(branch.path, keep=1)
                self._finish(job, "error", _explained(error, "The forward pass"))
            self._cache.forget(set(plan.batch.keys))
            return None
        self._backend.drop(plan.scratch_keys)
        ended_at = time.perf_counter()
        for job, computed in plan.computed.items():
            job.record_pass(computed, started_at, ended_at)
        return logits

    def _publish(self, job: Job) -> None:
        if job.part_is_done and job.part.ending and not job.wave:
            self._finish(job, job.part.ending)
            return
        if job.read_at and (job.part.commit() or (job.wave and job.thought)):
            job.on_tokens()
        if job.wave:
            self._leave(job)
        for place, helper in enumerate(job.wave):
            helper.owner, helper.order = job, (*job.order, place)
            self._scheduler.requeue(helper)
            self._due.append(helper)

    def _expire(self) -> None:
        now = time.perf_counter()
        for job in self._scheduler:
            if (root := job.root).cancelled:
                self._finish(job, "cancelled", GenerationError("The job was cancelled."))
            elif now >= root.deadline:
                late = f"The job passed its timeout of {root.settings.timeout:g} s, which includes waiting."
                self._finish(job, "timeout", GenerationError(late))

    def _finish(self, job: Job, reason: FinishReason, failure: HandrailError | None = None) -> None:
        self._leave(job)
        job.errand, job.wave = None, ()
        job.future.set_result(job.outcome(reason, failure))
        if (owner := job.owner) and all(each.future.done() for each in reversed(owner.wave)):
            self._scheduler.requeue(owner)
            self._due.append(owner)

    def _leave(self, job: Job) -> None:
        if (lease := job.root.lease) and job.path:
            lease.add(job.path[-1])
        self._scheduler.remove(job)


def _explained(error: Exception, doing: str) -> HandrailError:
    if isinstance(error, HandrailError):
        return error
    failure = GenerationError(f"{doing} failed with {type(error).__name__}: {first_line(error)}")
    failure.__cause__ = error
    return failure
