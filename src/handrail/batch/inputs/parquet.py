"""Reading Parquet, a few rows at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handrail.batch import files
from handrail.batch.inputs.source import Source
from handrail.batch.records import Record, unreadable
from handrail.errors import InputError, first_line, needs_extra
from handrail.options import is_integer


def read(source: Source, _: object) -> Iterator[Record]:
    with opened(source.path) as table:
        names = table.schema_arrow.names
        text, id_ = source.columns.text_among(names), source.columns.id_among(names)
        if id_ is None:
            source.note("No column is known to hold ids, so they are row numbers. Name one with --id-column.")
        wanted = list({text, text if id_ is None else id_})
        batches = table.iter_batches(64, columns=wanted, use_threads=False)
        for number, row in enumerate((row for batch in batches for row in _cells(batch, id_, text)), 1):
            yield _record(number, *row)


@contextmanager
def opened(path: str) -> Iterator[Any]:
    """pyarrow's `ParquetFile`. Its errors become `InputError`."""
    with needs_extra("parquet", "Parquet"):
        import pyarrow
        import pyarrow.parquet

    with files.open_binary(path) as binary:
        try:
            yield pyarrow.parquet.ParquetFile(binary, buffer_size=1 << 20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {first_line(error)}") from None


def _cells(batch: Any, id_: str | None, text: str) -> Iterator[tuple[Any, Any]]:
    return zip([None] * len(batch) if id_ is None else batch[id_], batch[text], strict=True)


def _record(number: int, id_cell: Any, text_cell: Any) -> Record:
    place, id_ = f"row {number}", None
    try:
        id_ = _id(None if id_cell is None else id_cell.as_py(), number)
        text = text_cell.as_py()
        text = text.decode() if isinstance(text, bytes) else text
    except UnicodeDecodeError as error:
        return unreadable(place, repr(error.object), "The row is not UTF-8 text.", id_)
    except (ValueError, OverflowError) as error:
        return unreadable(place, "", f"The row cannot be read: {first_line(error)}", id_)
    if not isinstance(text, str | None):
        return unreadable(place, repr(text), f"The text must be a string, not {type(text).__name__}.", id_)
    return Record(place, id_, {"transcript": text or ""})


def _id(value: Any, number: int) -> str | int:
    if isinstance(value, float) and math.isnan(value):
        return number
    if isinstance(value, float) and value.is_integer():  # pandas turns a column with gaps into floats.
        return int(value)
    if isinstance(value, bytes):  # Hive and Impala store strings as bytes.
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    return number if value is None else value if is_integer(value) else str(value)
