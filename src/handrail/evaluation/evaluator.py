"""Carrying out a plan: each run's answers are scored on the same records, one model in memory at a time."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from tqdm import tqdm

from handrail.batch import files
from handrail.batch.fields import Fields, quoted
from handrail.batch.fingerprint import fingerprint
from handrail.batch.journal import Journal
from handrail.batch.review import changed_since
from handrail.batch.run import spooled
from handrail.batch.thresholds import Thresholds
from handrail.errors import InputError, OptionError
from handrail.evaluation.answers import AnswerStore
from handrail.evaluation.calibration import calibrate
from handrail.evaluation.cells import cells_of
from handrail.evaluation.dataset import Dataset, Labelled
from handrail.evaluation.display import counted
from handrail.evaluation.notes import Notes
from handrail.evaluation.outputs import Output, is_output
from handrail.evaluation.plan import Plan, Run
from handrail.evaluation.report.mistakes import Mistakes
from handrail.evaluation.results import Evaluation
from handrail.evaluation.tally import Tally

_Answers: TypeAlias = Sequence[Mapping[str, Any]]
#: Gives a record's answers, or None if it has none, and the seconds that they took.
_Answering: TypeAlias = Callable[[Labelled], tuple[_Answers | None, float | None]]

_TIMES = ("queue_seconds", "prefill_seconds", "generate_seconds")


def carry_out(plan: Plan) -> Evaluation:
    with ExitStack() as stack:
        return _Evaluator(plan, stack).evaluation()


class _Evaluator:
    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self._plan, self._stack, self._notes = plan, stack, Notes(plan.source.note)
        self._store = stack.enter_context(AnswerStore(plan.keep, self._notes.tell))
        self._mistakes = Mistakes()
        # A pipe can be read only once, and each file of questions has its own reading.
        path = stack.enter_context(spooled(plan.source.path))
        self._source = replace(plan.source, path=path, note=self._notes.tell)
        self._gold = plan.gold and stack.enter_context(spooled(plan.gold))
        #: The number of each of the first run's records, by its place in the input.
        self._numbers: dict[str, int] = {}

    def evaluation(self) -> Evaluation:
        plan, tallies, results = self._plan, list[Tally](), []
        runs, datasets = self._runs_and_datasets()
        for number, (run, dataset) in enumerate(zip(runs, datasets, strict=True), 1):
            prefix = f"Run {number}: " * (len(runs) > 1)
            tallies.append(tally := self._tally(run, dataset, number, prefix))
            thresholds = self._thresholds(run, tally, prefix)
            results.append(tally.evaluation(tallies[0] if number > 1 else None, thresholds))
        self._notes.finish()
        compared = tuple(results) if len(results) > 1 else ()
        evaluation = replace(results[0], warnings=tuple(self._notes.told), runs=compared)
        if plan.report is not None:
            from handrail.evaluation.report.page import write_report

            title = Path(files.label(plan.source.path)).name or plan.source.path
            write_report(Path(plan.report), title, evaluation, self._mistakes)
        return evaluation

    def _runs_and_datasets(self) -> tuple[Sequence[Run], list[Dataset]]:
        """All gold is read before any model is loaded, so that its faults show at once."""
        plan, runs = self._plan, self._plan.runs
        if holds_answers := is_output(self._source):
            runs = self._with_input_as_output()
        if not all(run.answers or run.task.model for run in runs):
            raise OptionError("Give the model to evaluate, or the answers to score.")
        datasets: dict[str, Dataset] = {}
        keys = [json.dumps(run.task.questions, default=repr) for run in runs]
        for key, run in zip(keys, runs, strict=True):
            if key in datasets:
                continue
            source = replace(self._source, own_questions=run.task.questions is None)
            # Under other questions, other records may be the first with a label.
            settings: Any = {"gold_encoding": plan.gold_encoding, "limit": None if datasets else plan.limit}
            if holds_answers:
                output = self._stack.enter_context(Output(source.path, source.note, source.encoding))
                dataset = output.dataset(run.task, self._gold, **settings)
            else:
                dataset = Dataset(source, run.task, self._gold, **settings)
            datasets[key] = self._stack.enter_context(dataset)
        self._numbers = {each.record.place: number for number, each in enumerate(datasets[keys[0]])}
        return runs, [datasets[key] for key in keys]

    def _with_input_as_output(self) -> list[Run]:
        runs, name = self._plan.runs, files.label(self._plan.source.path)
        if self._gold is None:
            raise InputError(
                f"{name} looks like an output of batch. To score it, give --gold TABLE. "
                "If it is an input, give --questions FILE and --text-column."
            )
        if any(run.names_model or (run is not runs[0] and not run.answers) for run in runs):
            self._notes.tell(
                f"{name} looks like an output of batch, so its answers are scored and no model is run. "
                "If it is an input, give --questions FILE and --text-column."
            )
        return [replace(runs[0], name=name, answers=self._source.path), *(r for r in runs if r.answers)]

    def _tally(self, run: Run, dataset: Dataset, number: int, prefix: str) -> Tally:
        tally, total = Tally(run.name), len(self._numbers)
        with ExitStack() as stack:
            answering = self._reading(run, stack) if run.answers else self._asking(run, dataset, stack)
            hidden = None if self._plan.progress and not run.answers else True
            bar = tqdm(desc=prefix, total=total, unit=" records", smoothing=0.05, disable=hidden, leave=False)
            stack.enter_context(bar)
            for labelled in dataset:
                if (position := self._numbers.get(labelled.record.place)) is None:
                    continue
                answers, seconds = answering(labelled)
                bar.update()
                if answers and (cells := cells_of(labelled.questions, answers)):
                    if not tally.records:
                        tally.columns = list(Fields(labelled.questions).names.values())
                    tally.add(position, cells, seconds)
                    self._tell_of_failures(labelled, answers, prefix)
                    if self._plan.report is not None:
                        self._mistakes.add(number, position, labelled.record, cells)
        if not tally.records:
            raise InputError(f"{run.name} has no answer for any labelled field of these records.")
        if tally.records < total:
            self._notes.tell(
                f"{prefix}Only {tally.records:,} of {counted(total, 'labelled record')} were scored."
            )
        return tally

    def _asking(self, run: Run, dataset: Dataset, stack: ExitStack) -> _Answering:
        task = run.task
        if self._plan.needs_confidence:
            task = replace(task, options={**task.options, "confidence": True})
        answerer = stack.enter_context(self._store.answerer(task, next(iter(dataset)).record))

        @stack.callback
        def tell_of_reuse() -> None:
            if answerer.reused:  # Not among the warnings, so that a resumed run has the same result.
                self._plan.source.note(f"Took {counted(answerer.reused, 'record')} from an earlier run.")

        def answering(labelled: Labelled) -> tuple[_Answers, float]:
            row = answerer.row(labelled.record)
            return row["answers"], row["seconds"]

        return answering

    def _reading(self, run: Run, stack: ExitStack) -> _Answering:
        assert run.answers
        encoding = self._source.encoding if run.answers == self._source.path else None
        output = stack.enter_context(Output(run.answers, self._notes.tell, encoding))

        def answering(labelled: Labelled) -> tuple[_Answers | None, float | None]:
            answers = output.answers(labelled)
            with suppress(KeyError, TypeError, ValueError):  # A table holds no times.
                return answers, max(sum(each["usage"][name] for name in _TIMES) for each in answers or ())
            return answers, None

        return answering

    def _tell_of_failures(self, labelled: Labelled, answers: _Answers, prefix: str) -> None:
        scored = {str(question.id) for question in labelled.questions if question.gold}
        if failed := next((each for each in answers if each["error"] and str(each["id"]) in scored), None):
            where = f"Record {quoted(labelled.record.id)}, question {quoted(failed['id'])}"
            self._notes.add("Records with a failed answer", f"{prefix}{where} failed: {failed['error']}")

    def _thresholds(self, run: Run, tally: Tally, prefix: str) -> Thresholds | None:
        plan = self._plan
        if plan.needs_confidence and run.answers and not tally.has_confidence:
            raise InputError(f"{run.name} holds no confidences. Make it with handrail batch --confidence.")
        if plan.precision is not None:
            return calibrate(tally.ratings(), plan.precision, _fingerprint(run))
        if not plan.thresholds:
            return None
        now = _fingerprint(run)
        offered = ((changed_since(each, now) if now else [], each) for each in plan.thresholds)
        changed, thresholds = min(offered, key=lambda pair: len(pair[0]))
        if changed:
            self._notes.tell(
                f"{prefix}The thresholds were found for a run that differs in {', '.join(changed)}, "
                "so their guarantee does not hold here."
            )
        for name in (name for name in tally.fields if name not in thresholds.fields):
            message = f"The thresholds lack {quoted(name)}, so all of its cells count as marked."
            self._notes.add("Fields that the thresholds lack", message)
        return thresholds


def _fingerprint(run: Run) -> dict[str, Any] | None:
    """None for an output without its run file, and under an option that is a Python object."""
    with suppress(OSError, InputError, TypeError):
        if run.answers is None:
            return fingerprint(run.task, run.questions_text)
        with closing(Journal(Path(f"{Path(run.answers).resolve()}.handrail"))) as journal:
            return journal.fingerprint()
    return None
