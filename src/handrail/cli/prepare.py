"""`handrail prepare`: download and build a model ahead of time."""

from dataclasses import replace
from typing import Annotated

import typer

from handrail.cli import output
from handrail.cli.options import ModelFlags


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
