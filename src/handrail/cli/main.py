"""The commands, and the one place where errors become a line and an exit status."""

import io
import logging
import os
import sys
from dataclasses import replace
from typing import Annotated

import typer

from handrail import __version__
from handrail.cli import output
from handrail.cli.ask import ask, demo
from handrail.cli.batch import batch
from handrail.cli.check import check
from handrail.cli.eval import evaluate
from handrail.cli.generate import generate
from handrail.cli.options import ModelFlags, with_flags
from handrail.cli.serve import serve
from handrail.cli.tokenize import tokenize
from handrail.cli.tune import tune
from handrail.errors import HandrailError, InputError, ModelError

_INTERRUPTED = 130


def prepare(
    *,
    name: Annotated[
        str | None, typer.Argument(help="The model, in place of --model.", metavar="[MODEL]")
    ] = None,
    model: ModelFlags,
) -> None:
    """Download and build a model ahead of time, and print the build's folder."""
    if folder := (replace(model, model=name) if name else model).prepare():
        output.print_text(folder)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"handrail {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fast, typed, counted answers from local language models."""


def build_app() -> typer.Typer:
    # Typer's own tracebacks would print local variables, and with them transcripts.
    app = typer.Typer(callback=_root, add_completion=False, pretty_exceptions_enable=False)
    for command in (demo, ask, generate, batch, evaluate, tune, serve, tokenize, check, prepare):
        app.command("eval" if command is evaluate else None)(with_flags(command))
    return app


def run(arguments: list[str]) -> int:
    """0: done. 1: an answer failed. 2: the input or the model is unusable. 130: interrupted."""
    try:
        status = build_app()(arguments or ["--help"], prog_name="handrail", standalone_mode=False)
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains at exit.
        return 1
    except HandrailError as error:
        output.say(f"handrail: {error}")
        return 2 if isinstance(error, InputError | ModelError) else 1
    except OSError as error:
        output.say(f"handrail: {error.filename or 'Input or output failed'}: {error.strerror or error}.")
        return 2
    except MemoryError:
        output.say("handrail: Out of memory. Try a smaller model, --context-tokens or --kv-cache.")
        return 2
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
            raise
        output.say(f"handrail: {error.format_message()} See --help.")
        return 2
    return int(status or 0)


def main() -> None:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    status = run(sys.argv[1:])
    if status == _INTERRUPTED:
        sys.stdout.flush()
        os._exit(status)  # Without waiting for threads that are still loading or downloading.
    sys.exit(status)
