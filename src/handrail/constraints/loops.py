"""Loop detection: whether a text or a list ends in too many copies of one unit."""

from collections.abc import Hashable, Sequence

#: A text loops once its end is one unit repeated: (this many times, over this many characters).
_TEXT_LOOPS = ((4, 100), (3, 200))
_WORDLESS_SPAN = 300  # Zeros and rules of dashes are often meant.
_LONGEST_UNIT = 400
#: The most whitespace in a row.
MAX_WHITESPACE = 64
#: Only this many last characters are examined.
TAIL = 3 * _LONGEST_UNIT

# A list loops once a cycle has gone round four times and filled this many items, or bytes. Numbers,
# booleans and enums repeat in any table, so they get a far higher limit than free text.
_TEXT_ITEMS, _TEXT_BYTES, PLAIN_ITEMS = 40, 1200, 400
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
        if not _has_letters(tail[-unit:]):
            span = max(span, _WORDLESS_SPAN)
        if span <= len(tail) and tail[unit - span :] == tail[-span:-unit]:
            return True
    return False


def _has_letters(text: str | bytes) -> bool:
    return any(map(str.isalpha, text if isinstance(text, str) else text.decode(errors="ignore")))


def stalls(text: str) -> bool:
    return len(text) > MAX_WHITESPACE and text[-MAX_WHITESPACE - 1 :].isspace()


def list_loops(items: Sequence[tuple[Hashable, int, bool]]) -> bool:
    """An item is (its identity, its size in bytes, whether it holds free text)."""
    for cycle in range(1, min(_LONGEST_CYCLE, len(items) // 4) + 1):
        if items[-1] != items[-1 - cycle]:
            continue
        span = PLAIN_ITEMS
        if any(free for _, _, free in items[-cycle:]):
            by_size = cycle * _TEXT_BYTES // sum(size for _, size, _ in items[-cycle:])
            span = max(4 * cycle, min(_TEXT_ITEMS, by_size))
        if span <= len(items) and items[cycle - span :] == items[-span:-cycle]:
            return True
    return False
