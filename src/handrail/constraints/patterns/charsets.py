"""Sets of characters, as sorted ranges of code points. Surrogates are in none of them."""

import itertools
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

Ranges: TypeAlias = tuple[tuple[int, int], ...]

_LAST = 0x10FFFF
EVERY: Ranges = ((0, 0xD7FF), (0xE000, _LAST))


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        elif low <= high:
            merged.append((low, high))
    clipped = ((max(low, a), min(high, b)) for low, high in merged for a, b in EVERY)
    return tuple((low, high) for low, high in clipped if low <= high)


def complement(ranges: Ranges) -> Ranges:
    edges = [(-1, -1), *ranges, (_LAST + 1, _LAST + 1)]
    return union((before[1] + 1, after[0] - 1) for before, after in itertools.pairwise(edges))


def intersection(a: Ranges, b: Ranges) -> Ranges:
    return complement(union(complement(a) + complement(b)))


def of(characters: str) -> Ranges:
    return union((ord(char), ord(char)) for char in characters)


@cache
def matching(character_class: str) -> Ranges:
    """What a class such as `\\w` matches in Python's `re`."""
    return union((run.start(), run.end() - 1) for run in re.finditer(f"(?:{character_class})+", _all()))


def escaped(ranges: Ranges) -> str:
    """The inside of a character class for Python's `re`."""
    return "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in ranges)


def ignoring_case(ranges: Ranges, flags: int) -> Ranges:
    return ranges and union(ranges + of("".join(re.findall(f"[{escaped(ranges)}]", _cased(), flags))))


def general_category(name: str) -> Ranges:
    """A Unicode category such as L or Lu. Empty if there is none of that name."""
    return union(run for category, runs in _categories().items() if category.startswith(name) for run in runs)


def starting_with(lead: bytes) -> tuple[int, int] | None:
    """The code points whose UTF-8 starts with these bytes, which are less than a whole character."""
    size = 2 if lead[0] < 0xE0 else 3 if lead[0] < 0xF0 else 4
    if not 0xC2 <= lead[0] <= 0xF4 or any(byte >> 6 != 2 for byte in lead[1:]):
        return None
    value = lead[0] & 0x7F >> size
    for byte in lead[1:]:
        value = value << 6 | byte & 0x3F
    spare = 6 * (size - len(lead))
    low = max(value << spare, (0x80, 0x800, 0x10000)[size - 2])
    found = union([(low, (value + 1 << spare) - 1)])
    return found[0] if found else None


@cache
def _all() -> str:
    return "".join(map(chr, range(_LAST + 1)))


@cache
def _cased() -> str:
    return "".join(char for char in _all()[:0x20000] if char.lower() != char or char.upper() != char)


@cache
def _categories() -> dict[str, list[tuple[int, int]]]:
    runs: dict[str, list[tuple[int, int]]] = {}
    start = 0
    for category, members in itertools.groupby(_all(), unicodedata.category):
        end = start + sum(1 for _ in members)
        runs.setdefault(category, []).append((start, end - 1))
        start = end
    return runs
