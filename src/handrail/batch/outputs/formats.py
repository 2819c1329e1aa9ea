"""The table of output formats. Any other suffix gets the JSON Lines rows themselves."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from handrail.batch.outputs import delimited, parquet

#: By suffix. Each is called before the run, so that it can fail early, and returns `write(rows, file)`.
WRITERS: dict[str, Callable[[], Callable[[Path, BinaryIO], None]]] = {
    ".csv": lambda: partial(delimited.write, ","),
    ".tsv": lambda: partial(delimited.write, "\t"),
    ".parquet": parquet.writer,
}
