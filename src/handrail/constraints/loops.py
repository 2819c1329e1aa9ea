"""Telling a loop from honest repetition."""

from collections.abc import Hashable, Sequence

#: A text loops once its end is one unit repeated: (this many times, over this many characters).
_TEXT_LOOPS = ((4, 100), (3, 200))
_LONGEST_UNIT = 400
#: The most whitespace in a row.
MAX_WHITESPACE = 64
#: As much of a text as the tests below look at.
TAIL = 3 * _LONGEST_UNIT

# A list loops once a cycle has gone round four times and filled this many items, or bytes. Numbers,
# booleans and enums repeat honestly in any table, so they get far more rope than free text.
_TEXT_ITEMS, _TEXT_BYTES, _PLAIN_ITEMS = 24, 800, 256
_LONGEST_CYCLE = 16


def text_loops(text: str | bytes) -> bool:
    tail = text[-TAIL:]
    if len(tail) < _TEXT_LOOPS[0][1]:
        return False
    probe, end = tail[-12:], len(tail) - 1
    for _ in range(12):  # The unit's length is the distance to an earlier copy of the last characters.
        if (found := tail.rfind(probe, 0, end)) < 0:  # type: ignore[arg-type]
            return False
        unit, end = len(tail) - len(probe) - found, found + len(probe) - 1
        span = min(max(times * unit, least) for times, least in _TEXT_LOOPS)
        if span <= len(tail) and tail[unit - span :] == tail[-span:-unit]:
            return True
    return False


def stalls(text: str | bytes) -> bool:
    return len(text) > MAX_WHITESPACE and text[-MAX_WHITESPACE - 1 :].isspace()


def list_loops(items: Sequence[tuple[Hashable, int, bool]]) -> bool:
    """An item is (its identity, its size in bytes, whether it holds free text)."""
    for cycle in range(1, min(_LONGEST_CYCLE, len(items) // 4) + 1):
        if items[-1] != items[-1 - cycle]:
            continue
        span = _PLAIN_ITEMS
        if any(free for _, _, free in items[-cycle:]):
            by_size = cycle * _TEXT_BYTES // sum(size for _, size, _ in items[-cycle:])
            span = max(4 * cycle, min(_TEXT_ITEMS, by_size))
        if span <= len(items) and items[cycle - span :] == items[-span:-cycle]:
            return True
    return False
