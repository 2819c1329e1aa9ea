"""`handrail batch`: a file of calls, each with its questions."""

import itertools
import sys
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, TextIO

from tqdm import tqdm
from typer import Argument, Exit, Option

from handrail.batch.files import label, open_text
from handrail.batch.records import answer_record, read_records
from handrail.batch.scoring import Score
from handrail.cli import output
from handrail.cli.options import AnswerFlags, ModelFlags
from handrail.errors import InputError
from handrail.wire.rows import json_line


def batch(
    *,
    input_file: Annotated[str, Argument(help="JSON Lines of {id, transcript, questions}, or -.")],
    out: Annotated[str, Option("--output", "-o", help="Where the rows go.", metavar="FILE")] = "-",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an output file that exists.")] = False,
    model: ModelFlags,
    answers: AnswerFlags,
) -> None:
    """Answer each record of a JSON Lines file, and write a line for each."""
    counts, score = Counter[str](), Score()
    with open_text(input_file) as stream:
        _check_output(input_file, out, overwrite)
        records = read_records(stream, answers.options(), answers.system)
        if (first := next(records, None)) is None:
            raise InputError(f"{label(input_file)} holds no records.")
        with model.load() as loaded, _open_output(out) as rows:
            started = time.perf_counter()
            for record in tqdm(itertools.chain([first], records), unit=" records", disable=None, leave=False):
                row = answer_record(loaded, record)
                with tqdm.external_write_mode():
                    rows.write(json_line(row))
                    rows.flush()
                    if record.fault:
                        output.say(f"handrail: line {record.line}: {record.fault}")
                    else:
                        output.report_errors(row["answers"], f"line {record.line}, ")
                counts["records"] += 1
                score.add_record(record, row["answers"])
                counts["answers"] += sum(not answer["error"] for answer in row["answers"])
                counts["failures"] += 1 if record.fault else sum(map(output.failed, row["answers"]))
    if sys.stderr.isatty():
        seconds = time.perf_counter() - started
        output.say(f"{counts['answers']} answers to {counts['records']} records in {seconds:.1f} s.")
    if score.fields:
        output.say(score.summary())
    if counts["failures"]:
        raise Exit(1)


def _check_output(input_file: str, out: str, overwrite: bool) -> None:
    if out == "-":
        return
    path = Path(out)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {out}: name a file in a folder that exists.")
    if path.is_file() and path.stat().st_size:
        if path.samefile("/dev/stdin" if input_file == "-" else input_file):
            raise InputError(f"{out} is the input file. Choose another output.")
        if not overwrite:
            raise InputError(f"{out} exists. Choose another output, or pass --overwrite.")


def _open_output(out: str) -> AbstractContextManager[TextIO]:
    return nullcontext(sys.stdout) if out == "-" else Path(out).open("w", encoding="utf-8", newline="\n")
