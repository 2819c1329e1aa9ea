"""Answering several records at once on one engine, so that the next prompts fill the answers' passes.

Rows keep the input's order. Records overlap only on a backend where that cannot change an answer.
"""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple, Protocol

from handrail.batch.records import Outcome, Record
from handrail.batch.worker import Worker
from handrail.errors import InputError

#: Enough to fill the engine's passes. More would only hold memory, and be lost in a crash.
RECORDS_AT_ONCE = 6


class Attempts(Protocol):
    def has_crashed(self, record: Record) -> bool: ...

    def attempt(self, record: Record) -> AbstractContextManager[int]: ...


class _Begun(NamedTuple):
    record: Record
    attempt: ExitStack
    outcome: Future[Outcome | None]


def answer_in_order(
    worker: Worker, records: Iterator[Record], attempts: Attempts, at_once: int
) -> Generator[tuple[Record, Outcome], None, None]:
    """The caller closes the worker afterwards, which cancels whatever is still running."""
    begun, threads = deque[_Begun](), ThreadPoolExecutor(at_once, "handrail-batch")

    def finish(keep: int) -> Iterator[tuple[Record, Outcome]]:
        while len(begun) > keep:
            if (outcome := begun[0].outcome.result()) is None:
                # Some record broke the engine or a pass. Tried again alone, only that one fails.
                wait([each.outcome for each in begun])
                outcome, keep = worker.answer(begun[0].record), 0
            yield begun[0].record, outcome
            begun.popleft().attempt.close()

    try:
        try:
            for record in records:
                # A crash counts against all records in flight, so after one they go alone. Copies of a
                # record share one count, so they do not overlap either.
                is_suspect = attempts.has_crashed(record) or record.key in [each.record.key for each in begun]
                if at_once > 1 and not is_suspect and worker.can_overlap(record):
                    (attempt := ExitStack()).enter_context(attempts.attempt(record))
                    begun.append(_Begun(record, attempt, threads.submit(worker.try_answer, record)))
                    yield from finish(at_once - 1)
                    continue
                yield from finish(0)
                with attempts.attempt(record) as crashes:
                    yield record, worker.answer(record, crashes)
        except InputError:  # The input broke off, and the records before that still get their rows.
            yield from finish(0)
            raise
        yield from finish(0)
    except BaseException as error:
        for each in begun:
            each.attempt.__exit__(type(error), error, error.__traceback__)
        raise
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
