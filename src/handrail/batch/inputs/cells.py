"""Splitting CSV into rows, so that a misplaced quote spoils only its own row."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from handrail.batch import files

#: The end of a broken cell is looked for among so many lines.
_BROKEN_LINES = 10_000


class Row(NamedTuple):
    #: The number of its first line.
    line: int
    lines: list[str]
    #: None if its quotes are broken.
    cells: list[str] | None


def rows(lines: Iterable[str], separator: str, number: int = 1) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_CHARACTERS))
    rest, again, taken = iter(lines), deque[str](), list[str]()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(rest, ""):
            taken.append(line)
            yield line.removeprefix("\ufeff") if len(taken) == 1 else line  # Joined files keep their BOMs.

    while True:
        try:
            cells = next(csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True))
        except StopIteration:
            return
        except csv.Error:
            cells, count = None, _broken_lines(itertools.chain(taken.copy(), feed()), separator)
            again.extendleft(reversed(taken[count:]))
            del taken[count:]
        yield Row(number, taken.copy(), cells)
        number += len(taken)
        taken.clear()


def trimmed(cells: list[str] | None) -> list[str]:
    """Without outer spaces, and without the empty cells at the end."""
    kept = [cell.strip() for cell in cells or ()]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _broken_lines(lines: Iterator[str], separator: str) -> int:
    """A broken row's lines: up to the quote that closes its cell, or just one if another opens first."""
    if (first := next(lines)).count('"') % 2 == 0 and first.rstrip().endswith('"'):
        return 1
    edge = re.compile(r'(?P<closes>" *(?:[{0}]|$))|(?:^|[{0}])"(?![{0}]|$)'.format(re.escape(separator)))
    for count, line in enumerate(itertools.islice(lines, _BROKEN_LINES), 2):
        found = edge.search(line)
        if found and not found["closes"]:
            break
        if found and line.count('"') % 2:
            return count
    return 1
