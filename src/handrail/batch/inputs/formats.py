"""The table of input formats."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from handrail.batch import files
from handrail.batch.inputs import delimited, folder, jsonl, parquet
from handrail.batch.inputs.source import Source
from handrail.batch.records import Record
from handrail.errors import InputError

#: By suffix. A reader gets the source and its lines of text, which a binary format leaves unread.
READERS: dict[str, Callable[[Source, Iterator[str]], Iterator[Record]]] = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], jsonl.read),
    **dict.fromkeys([".csv", ".tsv"], delimited.read),
    ".parquet": parquet.read,
    "/": folder.read,
}


def read_records(source: Source) -> Generator[Record, None, None]:
    files.check_encoding(source.encoding)
    read = READERS.get(source.suffix, jsonl.read if source.own_questions else _read_any_text)
    if source.own_questions and read is not jsonl.read:
        raise InputError(f"{source.path} holds only texts. Give the questions with --questions FILE.")
    with closing(source.lines()) as lines:
        yield from read(source, lines if source.own_questions else _refusing_nul(source, lines))


def _read_any_text(source: Source, lines: Iterator[str]) -> Iterator[Record]:
    start, lines = _peek(lines)
    return (jsonl.read if start.startswith(("{", "[")) else delimited.read)(source, lines)


def _refusing_nul(source: Source, lines: Iterator[str]) -> Iterator[str]:
    start, lines = _peek(lines)
    if "\0" in start:
        files.checked(start, files.label(source.path))
    yield from lines


def _peek(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that is not blank, and all the lines."""
    ahead, lines = itertools.tee(lines)
    return next(filter(None, map(str.lstrip, itertools.islice(ahead, delimited.HEADER_LINES))), ""), lines
