"""Working through a large matrix some rows at a time, to bound memory."""

from collections.abc import Iterator

_ROWS_AT_ONCE = 2048


def row_chunks(rows: int) -> Iterator[slice]:
    return (slice(start, min(start + _ROWS_AT_ONCE, rows)) for start in range(0, rows, _ROWS_AT_ONCE))
