"""`handrail batch --ray`. Only this process touches the input and the output, so no disk need be shared.

Records go into a queue actor on this node, and Ray Data streams them to the workers one by one. For
backpressure, another record is queued only when an outcome comes back.
"""

import asyncio
import itertools
import logging
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.backends.resources import usable_threads
from handrail.batch.records import Record
from handrail.batch.run import Outcomes
from handrail.batch.worker import Task, Worker
from handrail.errors import GenerationError, HandrailError, InputError, first_line
from handrail.ray.cluster import DEFAULT_THREADS, connect, reservation

#: Records that only wait cost nothing if the run is killed.
_IN_FLIGHT_PER_WORKER = 16
#: Restarts of the task that reads the queue are counted under this number, which no record has.
_READER_NUMBER = -1


def answer_on_ray(
    task: Task, address: str, workers: int, note: Callable[[str], None], records: Iterator[Record]
) -> Outcomes:
    share = max(usable_threads() // workers, 1) if address == "local" else DEFAULT_THREADS
    threads = task.load_options.get("threads") or share
    options = {**task.load_options, "threads": threads}
    if options.get("adapter"):
        options["adapter"] = _absolute(options["adapter"])
    task = replace(task, model=_absolute(task.model), load_options=options)
    with connect(address, cpus=workers * threads):
        import ray

        for name, option in (("CPU", "num_cpus"), ("GPU", "num_gpus")):
            needed = workers * reservation(task.load_options)[option]
            available = ray.cluster_resources().get(name, 0)
            if needed > available:
                shortage = f"The workers need {needed} {name}s, and Ray has {available:g}."
                if address == "local":
                    raise InputError(f"{shortage} Use fewer --workers.")
                note(f"{shortage} Some will wait for the cluster to grow.")
        try:
            yield from _answer(task, workers, records)
        except ray.exceptions.RayError as error:
            reason = first_line(str(error).strip().rpartition("\n")[2])
            raise GenerationError(f"Ray failed: {reason} Run the same command to go on.") from None


def _absolute(name: str) -> str:
    """A worker has another working directory. A hub name stays as it is."""
    return str(Path(name).resolve()) if Path(name).exists() else name


def _answer(task: Task, workers: int, records: Iterator[Record]) -> Outcomes:
    import ray

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    queue = ray.remote(_RecordQueue).options(num_cpus=0, label_selector=here).remote()
    numbered, in_flight = enumerate(records), dict[int, Record]()

    def send(count: int) -> None:
        taken = dict(itertools.islice(numbered, count))
        in_flight.update(taken)
        payloads = [pickle.dumps(each) for each in taken.items()]
        ray.get(queue.put.remote(payloads + [None] * (len(taken) < count)))

    send(_IN_FLIGHT_PER_WORKER * workers)
    dataset = _dataset(task, workers, queue, here)
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for number, outcome in map(pickle.loads, block["payload"].to_pylist() if len(block) else []):
            if isinstance(outcome, HandrailError):
                raise outcome
            if number in in_flight:
                yield in_flight.pop(number), outcome
                queue.end.remote(number)
                send(1)
    if in_flight:
        raise GenerationError(f"Ray lost {len(in_flight)} records. Run the same command to go on.")


def _dataset(task: Task, workers: int, queue: Any, here: dict[str, str]) -> Any:
    import pyarrow
    import ray
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # A block for each record, or Ray would wait to gather more.
    context._max_num_blocks_in_streaming_gen_buffer = (
        _IN_FLIGHT_PER_WORKER * workers
    )  # Or two go out at a time.
    context.execution_no_progress_timeout_s = -1  # A model may take long to download.

    def take(_: object) -> Iterator[Any]:
        if ray.get(queue.begin.remote(_READER_NUMBER)):  # A restart: the records it had taken are lost.
            raise RuntimeError("The process that hands out the records died.")
        while (payload := ray.get(queue.take.remote())) is not None:
            yield pyarrow.table({"payload": [payload]})

    return (
        ray.data.from_items([0])
        .map_batches(take, batch_size=None, num_cpus=0, label_selector=here)
        .map_batches(
            _WorkerActor,
            fn_constructor_args=(task, queue),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
            **reservation(task.load_options),
        )
    )


class _RecordQueue:
    """It outlives the workers, so it also counts how often each record was begun."""

    def __init__(self) -> None:
        self._payloads: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._begun: Counter[int] = Counter()

    async def put(self, payloads: list[bytes | None]) -> None:
        for payload in payloads:
            self._payloads.put_nowait(payload)

    async def take(self) -> bytes | None:
        return await self._payloads.get()

    async def begin(self, number: int) -> int:
        self._begun[number] += 1
        return self._begun[number] - 1

    async def end(self, number: int) -> None:
        del self._begun[number]


class _WorkerActor:
    """When one dies, Ray starts another and gives it the same records."""

    def __init__(self, task: Task, queue: Any) -> None:
        self._tray = queue
        self._worker: Worker | HandrailError
        try:
            self._worker = Worker(task)
        except HandrailError as error:  # Raised here, it would reach the user inside Ray's tracebacks.
            self._worker = error

    def __call__(self, block: Any) -> Any:
        import pyarrow
        import ray

        payloads = []
        for number, record in map(pickle.loads, block["payload"].to_pylist()):
            crashes, worker = ray.get(self._tray.begin.remote(number)), self._worker
            outcome = worker.answer(record, crashes) if isinstance(worker, Worker) else worker
            payloads.append(pickle.dumps((number, outcome)))
        return pyarrow.table({"payload": payloads})
