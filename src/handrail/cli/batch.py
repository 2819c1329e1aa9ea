"""`handrail batch`: the questions of every record of a file."""

import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from tqdm import tqdm
from typer import Argument, Exit, Option

from handrail.batch.files import is_device, label, parse_data, read_text
from handrail.batch.fingerprint import fingerprint
from handrail.batch.inputs.columns import Columns
from handrail.batch.inputs.source import Source
from handrail.batch.records import Outcome, Record
from handrail.batch.run import Executor, PipeOutput, Run
from handrail.batch.store import FileOutput
from handrail.batch.trimming import Trim
from handrail.batch.worker import Task
from handrail.cli import output
from handrail.cli.options import AnswerFlags, ModelFlags
from handrail.cli.schemas import warn_of_questions
from handrail.cli.summary import print_summary
from handrail.errors import InputError

#: The remedy that the engine names for a prompt that does not fit.
_TOO_LONG = "Shorten the text"


def _input(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Input", **more)


def _ray(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Many machines", **more)


def batch(
    *,
    input_file: Annotated[
        str, Argument(help="JSON Lines, CSV, TSV, Parquet, a folder of texts, or - for standard input.")
    ],
    out: Annotated[
        str, Option("--output", "-o", help="JSON Lines, or a .csv, .tsv or .parquet table.", metavar="FILE")
    ] = "-",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output, and start again.")] = False,
    retry_errors: Annotated[bool, Option("--retry-errors", help="Answer failed records again.")] = False,
    questions: Annotated[
        str | None, _input("JSON or YAML, for all records.", "--questions", "-q", metavar="FILE")
    ] = None,
    text_column: Annotated[str | None, _input("The column or key that holds the text.")] = None,
    id_column: Annotated[str | None, _input("The column or key that holds the id.")] = None,
    encoding: Annotated[str | None, _input("The input's, such as cp1252.", show_default="utf-8")] = None,
    trim: Annotated[Trim | None, _input("The part to cut from a text that is too long.")] = None,
    ray: Annotated[str | None, _ray("A Ray cluster, or local to start one.", metavar="ADDRESS")] = None,
    workers: Annotated[int | None, _ray("Engines, each with its own cores.", min=1, show_default="1")] = None,
    model: ModelFlags,
    answers: AnswerFlags,
) -> None:
    """Answer each record of a file, and write a row for each. The same command resumes a broken run."""
    if input_file == questions == "-":
        raise InputError("The records and the questions cannot both come from standard input.")
    text = None if questions is None else read_text(questions)
    data = None if questions is None or text is None else parse_data(text, questions)
    task = Task(model.model, _changed_options(model), data, answers.options(), answers.system, trim)
    if questions is not None:
        try:
            asked = task.check_questions()
        except InputError as error:
            raise InputError(f"{label(questions)}: {error}") from None
        warn_of_questions(asked)
    source = Source(input_file, Columns(text_column, id_column), encoding, questions is None, _note)
    executor = _executor(task, ray, workers)
    with ExitStack() as stack:
        target: FileOutput | PipeOutput
        if _is_stream(out):
            if retry_errors:
                raise InputError("--retry-errors needs the output file of an earlier run: give -o FILE.")
            file = sys.stdout if out == "-" else stack.enter_context(Path(out).open("a", encoding="utf-8"))
            target = PipeOutput(file)
        else:
            identify = partial(fingerprint, task, text)
            target = FileOutput(out, identify, overwrite=overwrite, retry=retry_errors)
            for read in filter(None, (input_file, questions)):
                if target.writes(Path("/dev/stdin" if read == "-" else read)):
                    raise InputError(f"{out} is the input file. Choose another output.")
            stack.enter_context(target)
        run = stack.enter_context(closing(Run(source, task, target)))
        run.check()
        earlier, started = run.summary.records, time.perf_counter()
        try:
            too_long = _answer(run, executor)
        except (KeyboardInterrupt, OSError):
            if isinstance(target, FileOutput) and run.summary.records > earlier:
                again = "the same command" + " without --overwrite" * overwrite
                _note(f"Stopped with {run.summary.records:,} records done. Run {again} to go on.")
            raise
    print_summary(run.summary, earlier, run.duplicates, time.perf_counter() - started)
    if too_long and not trim:
        output.say("To cut texts that are too long, give --trim start, middle or end.")
    if run.summary.failed:
        if isinstance(target, FileOutput):
            instead = " in place of --overwrite" * overwrite
            output.say(f"To answer only the failed records again, give --retry-errors{instead}.")
        raise Exit(1)


def _answer(run: Run, executor: Executor | None) -> bool:
    """Run with a progress bar. Returns whether a text was too long for the context."""
    done, too_long = run.summary.records, False
    bar = tqdm(total=run.total, initial=done, unit=" records", smoothing=0.05, disable=None, leave=False)
    with bar, closing(run.answer(executor)) as answered:
        for record, outcome in answered:
            bar.update()
            _report(record, outcome)
            too_long |= any(_TOO_LONG in (each["error"] or "") for each in outcome.row.get("answers", ()))
    return too_long


def _report(record: Record, outcome: Outcome) -> None:
    error, answers = outcome.row.get("error"), outcome.row.get("answers", [])
    if error:
        message = error["message"] if record.is_request else error
        _note(record.place + message[len(record.place) :])
    elif any(answer["error"] for answer in answers):
        with tqdm.external_write_mode(sys.stderr):
            output.report_errors(answers, f"{record.place}, ")


def _note(message: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        output.say(f"handrail: {message}")


def _changed_options(model: ModelFlags) -> dict[str, Any]:
    """The fingerprint omits defaults, so that runs still resume after a release adds an option."""
    defaults = ModelFlags().load_options()
    return {name: value for name, value in model.load_options().items() if value != defaults[name]}


def _is_stream(out: str) -> bool:
    named = out in ("-", "/dev/stdout", "/dev/stderr") or out.startswith(("/dev/fd/", "/proc/"))
    return named or is_device(Path(out))


def _executor(task: Task, address: str | None, workers: int | None) -> Executor | None:
    if address is None:
        if workers is not None:
            raise InputError("--workers needs --ray. For this machine alone, give --ray local.")
        return None
    from handrail.ray.pool import answer_on_ray

    return partial(answer_on_ray, task, address, workers or 1, _note)
