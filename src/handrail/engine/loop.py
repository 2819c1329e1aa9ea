"""The loop: plan, forward, advance. A single request is a batch of one."""

import time
from collections.abc import Sequence

from handrail.backends.protocol import Backend, Floats
from handrail.engine.advance import BadLogitsError, advance, begin
from handrail.engine.assistant import Assistant
from handrail.engine.fields import gather
from handrail.engine.job import Job
from handrail.engine.leases import Leases
from handrail.engine.scheduler import Load, Plan, Scheduler
from handrail.errors import GenerationError, HandrailError, first_line
from handrail.types import FinishReason

# A job whose constraint takes longer over one step then leaves twice that time to the others.
_SLOW_STEP_SECONDS = 0.02


class Engine:
    def __init__(self, backend: Backend, draft: Backend | None = None) -> None:
        self._backend = backend
        self._scheduler = Scheduler(backend.limits, Assistant(draft) if draft else None)
        self._cache = self._scheduler.cache
        self.leases = Leases(self._cache)
        #: For each helper that is not done, the job that waits for it.
        self._helped: dict[Job, Job] = {}

    @property
    def busy(self) -> bool:
        return bool(self._scheduler)

    @property
    def load(self) -> Load:
        """Any thread may read it."""
        return self._scheduler.load

    def add(self, jobs: Sequence[Job]) -> None:
        self.leases.tidy()
        self._helped |= {helper: job for job in jobs for helper in job.helpers}
        ready = [each for job in jobs for each in job.helpers or [job]]
        self._scheduler.add(ready)
        for job in ready:
            self._begin(job)

    def step(self) -> None:
        self._expire()
        plan = self._scheduler.plan(time.perf_counter())
        if not plan.batch or (logits := self._forward(plan)) is None:
            return
        for job, rows in plan.answering.items():
            branches, started_at = plan.drafts.get(job, []), time.thread_time()
            try:
                try:
                    right = advance(job, logits, rows, branches, self._backend.tokenizer.vocabulary)
                finally:
                    for branch in branches:
                        self._cache.discard(branch.path, len(branch.tokens))
                self._cache.discard(job.path, len(job.path) - right)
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

    def _begin(self, job: Job) -> None:
        try:
            if job.helpers:
                gather(job, [helper.future.result() for helper in job.helpers], self._backend.tokenizer.spell)
            begin(job)
        except Exception as error:
            self._finish(job, "error", _explained(error, "Starting the answer"))
        else:
            self._publish(job)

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
        if job.part_is_done and job.part.ending:
            self._finish(job, job.part.ending)
        elif job.read_at and job.part.commit():
            job.on_tokens()

    def _expire(self) -> None:
        now = time.perf_counter()
        for job in self._scheduler:
            if self._helped.get(job, job).cancelled:
                self._finish(job, "cancelled", GenerationError("The job was cancelled."))
            elif now >= job.deadline:
                late = f"The job passed its timeout of {job.settings.timeout:g} s, which includes waiting."
                self._finish(job, "timeout", GenerationError(late))

    def _finish(self, job: Job, reason: FinishReason, failure: HandrailError | None = None) -> None:
        if (lease := self._helped.get(job, job).lease) and job.path:
            lease.add(job.path[-1])
        self._scheduler.remove(job)
        job.future.set_result(job.outcome(reason, failure))
        if (helped := self._helped.pop(job, None)) and all(each.future.done() for each in helped.helpers):
            self._scheduler.add([helped])
            if failed := next(
                (each.future.result() for each in helped.helpers if each.future.result().failure), None
            ):
                helped.absorb_helpers()
                self._finish(helped, failed.finish_reason, failed.failure)
            else:
                self._begin(helped)


def _explained(error: Exception, doing: str) -> HandrailError:
    if isinstance(error, HandrailError):
        return error
    failure = GenerationError(f"{doing} failed with {type(error).__name__}: {first_line(error)}")
    failure.__cause__ = error
    return failure
