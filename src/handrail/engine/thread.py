"""The thread that runs the loop, and the only way into it from other threads."""

import ctypes
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from handrail.backends.protocol import Backend
from handrail.engine.leases import Lease
from handrail.engine.loop import Engine
from handrail.engine.request import Request, RequestOutput
from handrail.engine.scheduler import SchedulerStats
from handrail.errors import ClosedError, GenerationError, first_line


class EngineThread:
    def __init__(self, backend: Backend, draft: Backend | None = None) -> None:
        self._backend, self._draft = backend, draft
        self._engine = Engine(backend, draft)
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._arrivals: list[Sequence[Request]] = []
        self._unfinished: dict[Future[RequestOutput], Request] = {}
        self._closed: str | None = None
        self._thread = threading.Thread(target=self._run, name="handrail-engine", daemon=True)
        self._thread.start()

    @property
    def stats(self) -> SchedulerStats:
        return self._engine.scheduler.stats

    @property
    def closed(self) -> bool:
        return self._closed is not None

    def end_lease(self, lease: Lease) -> None:
        self._engine.leases.ended.append(lease)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise ClosedError(
                "This model was loaded before a fork, and its threads do not exist in the child process. "
                "Load it in the child, or use the 'spawn' start method."
            )

    def check_open(self) -> None:
        self.check_process()
        if self._closed:
            raise ClosedError(self._closed)
        if threading.current_thread() is self._thread:
            raise GenerationError("A logits processor cannot use its own model, which is waiting for it.")

    def submit(self, requests: Sequence[Request]) -> None:
        """The requests enter the engine together."""
        self.check_process()  # Before the lock, which a fork may have copied while it was held.
        with self._changed:
            self.check_open()
            self._arrivals.append(requests)
            for request in requests:
                self._unfinished[request.future] = request
                request.future.add_done_callback(self._unfinished.pop)
            self._changed.notify()

    def close(self) -> None:
        """Cancel all requests, and wait for the current pass to end."""
        if os.getpid() != self._process:
            # Freeing a runtime joins its threads, and here they are gone. So it must never be freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._backend, self._draft)))
            return
        with self._changed:
            self._closed = self._closed or "This model is closed. Load it again."
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        engine = self._engine
        try:
            while self._take_arrivals(engine):
                engine.step()
            engine.cancel_all()
            engine.clear_cache()
        except BaseException as error:  # A panic in Rust is no Exception. Nobody may be left waiting.
            with self._changed:
                self._closed = (
                    f"The engine stopped ({type(error).__name__}: {first_line(error)}). Load it again."
                )
            for request in list(self._unfinished.values()):
                failure = GenerationError(self._closed)
                failure.__cause__ = error
                request.finish("error", failure)
        finally:
            for backend in filter(None, (self._backend, self._draft)):
                backend.close()

    def _take_arrivals(self, engine: Engine) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._arrivals or self._closed or engine.busy)
            arrivals, self._arrivals, closed = self._arrivals, [], self._closed
        for requests in arrivals:
            engine.add(requests)
        return not closed
