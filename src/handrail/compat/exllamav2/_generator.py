"""ExLlamaV2's dynamic generator. The engine runs on its own thread, and `iterate` collects its updates."""

import itertools
import threading
from collections.abc import Collection, Sequence
from typing import Any

from handrail.api.model import client_of
from handrail.api.output_collector import OutputCollector
from handrail.compat.exllamav2._job import ExLlamaV2DynamicJob
from handrail.compat.exllamav2._model import ExLlamaV2, ExLlamaV2Cache
from handrail.compat.exllamav2._reports import Reporter
from handrail.compat.exllamav2._sampler import Settings
from handrail.compat.exllamav2._support import refuse
from handrail.compat.exllamav2._tokenizer import ExLlamaV2Tokenizer
from handrail.errors import GenerationError, InputError
from handrail.types import Update

# They tune ExLlamaV2's speed and change no output. Handrail's scheduler makes these choices itself.
_TUNING = (
    *("max_batch_size", "max_seq_len", "max_chunk_size", "max_q_size", "num_draft_tokens", "use_ngram_draft"),
    *("max_ngram", "max_sampling_threads", "min_sampling_threads", "paged", "filter_background_eval"),
)


class ExLlamaV2DynamicGenerator:
    def __init__(
        self, model: ExLlamaV2, cache: ExLlamaV2Cache, tokenizer: ExLlamaV2Tokenizer, **more: Any
    ) -> None:
        refuse("the generator", {name: value for name, value in more.items() if name not in _TUNING})
        self.model, self.cache, self.tokenizer = model, cache, tokenizer
        self._model = model._engine(cache)
        self._collector, self._serials = OutputCollector(), itertools.count()
        # Both by serial. Jobs start at the next `iterate`, together, so that they share their prompts.
        self._pending: dict[int, Reporter] = {}
        self._active: dict[int, Reporter] = {}
        self._reports: list[dict[str, Any]] = []

    def warmup(self) -> None:
        self._model.ask([0], max_tokens=1)

    def num_remaining_jobs(self) -> int:
        return len(self._pending) + len(self._active)

    def enqueue(self, job: ExLlamaV2DynamicJob | list[ExLlamaV2DynamicJob]) -> Any:
        """Returns the serial, or a list of them. If one job is refused, none is added."""
        reporters = [self._prepare(each) for each in (job if isinstance(job, list) else [job])]
        for reporter in reporters:
            reporter.job.serial_number = serial = next(self._serials)
            self._pending[serial] = reporter
        return [each.serial_number for each in job] if isinstance(job, list) else job.serial_number

    def cancel(self, job: ExLlamaV2DynamicJob) -> None:
        for jobs in (self._pending, self._active):
            if (serial := job.serial_number) in jobs and serial is not None:
                jobs.pop(serial).handle.cancel()
        self._reports = [report for report in self._reports if report["job"] is not job]

    def clear_queue(self) -> None:
        for reporter in [*self._pending.values(), *self._active.values()]:
            self.cancel(reporter.job)

    def iterate(self) -> list[dict[str, Any]]:
        """What has happened since the last call. If a job has failed, it raises, and the others go on."""
        if self._pending:
            starting, self._pending = self._pending, {}
            for serial, reporter in starting.items():
                self._collector.add(serial, reporter.handle)
                self._reports.append(reporter.started())
            client_of(self._model).start([reporter.handle for reporter in starting.values()])
            self._active |= starting
        elif self._active and (update := self._collector.next(timeout=0.1)):
            self._report([update, *iter(self._collector.poll, None)])
        reports, self._reports = self._reports, []
        return reports

    def generate(
        self,
        prompt: str | list[str],
        max_new_tokens: int,
        min_new_tokens: int = 0,
        seed: int | None = None,
        gen_settings: Settings | list[Settings] | None = None,
        token_healing: bool = False,
        encode_special_tokens: bool = False,
        decode_special_tokens: bool = False,
        stop_conditions: Collection[int | str | None] | None = None,
        add_bos: bool = False,
        abort_event: threading.Event | None = None,
        completion_only: bool = False,
        filters: Sequence[Any] | None = None,
        filter_prefer_eos: bool = False,
        return_last_results: bool = False,
        **more: Any,
    ) -> Any:
        """`more` goes to each `ExLlamaV2DynamicJob`."""
        prompts = prompt if isinstance(prompt, list) else [prompt]
        filter_lists = (filters or [None] * len(prompts)) if isinstance(prompt, list) else [filters]
        settings = gen_settings if isinstance(gen_settings, list) else [gen_settings] * len(prompts)
        if not all(isinstance(each, str) for each in prompts):
            raise InputError(
                "A prompt must be a string. Pairs for classifier-free guidance are not supported."
            )
        listed = all(isinstance(each, list | tuple | None) for each in filter_lists)
        if not (listed and len(prompts) == len(filter_lists) == len(settings)):
            raise InputError(
                "Give each prompt one list of filters, or None, and one gen_settings or all the same."
            )
        jobs = [
            ExLlamaV2DynamicJob(
                self.tokenizer._ids(text, add_bos, encode_special_tokens),
                max_new_tokens,
                min_new_tokens,
                gen_settings=settings[n],
                seed=None if seed is None else seed + n,
                stop_conditions=stop_conditions,
                decode_special_tokens=decode_special_tokens,
                filters=filter_lists[n],
                token_healing=token_healing,
                **more,
            )
            for n, text in enumerate(prompts)
        ]
        if (finals := self._run(jobs, abort_event or threading.Event())) is None:
            return None
        texts = ["" if completion_only else text for text in prompts]
        texts = [text + last["full_completion"] for text, last in zip(texts, finals, strict=True)]
        given = (texts, finals) if isinstance(prompt, list) else (texts[0], finals[0])
        return given if return_last_results else given[0]

    def _run(self, jobs: list[ExLlamaV2DynamicJob], abort: threading.Event) -> list[dict[str, Any]] | None:
        if self.num_remaining_jobs():
            raise InputError(
                "generate needs an empty queue. Finish the jobs with iterate, or use clear_queue."
            )
        serials, finals = self.enqueue(jobs), dict[int, dict[str, Any]]()
        try:
            while self.num_remaining_jobs() and not abort.is_set():
                finals |= {report["serial"]: report for report in self.iterate() if report["eos"]}
        finally:
            self.clear_queue()
        return None if abort.is_set() else [finals[serial] for serial in serials]

    def _prepare(self, job: ExLlamaV2DynamicJob) -> Reporter:
        client = client_of(self._model)
        ids = client.prompter.ids(job._prompt)
        heals = job.token_healing and client.inputs.heals(ids) and not job.gen_settings._bans(ids[-1])
        [handle] = client.prepare(job._ask(self.tokenizer, heals=heals))
        handle.request.answer.logits = [] if job.return_logits else None
        return Reporter(job, handle, self.tokenizer, heals)

    def _report(self, updates: list[Update]) -> None:
        failures = []
        for serial, group in itertools.groupby(updates, lambda update: update.index):
            if (reporter := self._active.get(serial)) is None:
                continue
            new_updates = list(group)
            if result := new_updates[-1].result:
                del self._active[serial]
                if result.finish_reason not in ("stop", "length"):
                    failures.append(f"Job {serial} failed: {result.error}")
                    continue
            self._reports += reporter.progress([each.token for each in new_updates if each.token], result)
        if failures:
            raise GenerationError(failures[0])
