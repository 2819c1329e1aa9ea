"""Keeping phrases and tokens out of an answer, under any constraint."""

import codecs
import heapq
import itertools
import re
import string
from collections.abc import Sequence

from handrail.constraints.lexicon import Lexicon
from handrail.constraints.position import Measure, Position, Wrapped
from handrail.constraints.texts import starting_with

#: The places at which the search for one ending may try other bytes.
MAX_DETOURS = 400
_BRANCHES = 3
_BYTES = bytes(dict.fromkeys([*f'"{string.digits}{string.ascii_letters}'.encode(), *range(256)]))


class Bans:
    def __init__(self, any_case: Sequence[str], exact: Sequence[str], lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._any_case, self._exact = (
            re.compile("|".join(map(re.escape, phrases)) or "(?!)")
            for phrases in ([phrase.casefold() for phrase in any_case], exact)
        )
        self._sorted = sorted(phrase.casefold().encode() for phrase in (*any_case, *exact))
        #: The tokens that hold a whole phrase.
        self.ids = lexicon.ids_matching(self._any_case, self._exact) if self._sorted else []
        #: For an ending that ran into a ban, the one that was found in its place.
        self.detours: dict[bytes, bytes] = {}

    def step(self, begun: bytes, byte: int) -> bytes | None:
        """`begun` is the end of the text that could grow into a phrase. None means that it has."""
        if not self._sorted:
            return b""
        data = begun + bytes([byte])
        text, used = codecs.utf_8_decode(data, "surrogateescape", False)
        if self._any_case.search(text.casefold()) or self._exact.search(text):
            return None
        while text and not starting_with(self._sorted, text.casefold().encode(errors="surrogateescape")):
            text = text[1:]
        return text.encode(errors="surrogateescape") + data[used:]


class Avoiding(Wrapped):
    """A place from which only endings count that are free of banned phrases, and need no banned token."""

    __slots__ = ("_bans", "_begun")

    def __init__(self, inner: Position, bans: Bans, begun: bytes = b"") -> None:
        self.inner, self._bans, self._begun = inner, bans, begun

    def step(self, byte: int) -> "Avoiding | None":
        inner = self.inner.step(byte)
        if inner is None or (begun := self._bans.step(self._begun, byte)) is None:
            return None
        return Avoiding(inner, self._bans, begun)

    @property
    def suspect_bytes(self) -> int:
        return len(self._begun)

    def banned_with(self, data: bytes) -> int:
        begun = self._begun
        for count, byte in enumerate(data):
            if (after := self._bans.step(begun, byte)) is None:
                return max(0, len(begun) - count)
            begun = after
        return 0

    def ending(self, measure: Measure = len) -> bytes | None:
        usual = self.inner.ending(measure)
        if usual is None or self._clear_bytes(usual) == len(usual):
            return usual
        known = self._bans.detours.get(usual)
        if known and self._clear_bytes(known) == len(known) and (end := self.feed(known)) and end.complete:
            return known
        if (found := self._detour(usual)) is not None:
            self._bans.detours[usual] = found
        return found

    def _clear_bytes(self, ending: bytes, head: bytes = b"") -> int:
        """How much of an ending can be written from here. It shares its tokens with `head`."""
        clear, begun = self._bans.lexicon.spellable_bytes(head + ending) - len(head), self._begun
        for count, byte in enumerate(ending[: max(0, clear)]):
            if (after := self._bans.step(begun, byte)) is None:
                return count
            begun = after
        return clear

    def _detour(self, usual: bytes) -> bytes | None:
        """Leave an ending at its fault, or ever further before it. The nearest to the end goes first."""
        queue: list[tuple[int, int, bytes, bytes, list[Avoiding]]] = []
        order = itertools.count()

        def consider(head: bytes, place: Avoiding, ending: bytes, clear: int) -> None:
            places = [place]
            while len(places) <= clear and (after := places[-1].step(ending[len(places) - 1])):
                places.append(after)
            heapq.heappush(queue, (len(ending) - clear, next(order), head, ending, places))

        consider(b"", self, usual, self._clear_bytes(usual))
        for _ in range(MAX_DETOURS):
            if not queue:
                break
            distance, _, head, ending, places = heapq.heappop(queue)
            place, branches = places.pop(), 0
            for byte in _BYTES.replace(ending[len(places) : len(places) + 1], b""):
                if (after := place.step(byte)) is None or (rest := after.inner.ending()) is None:
                    continue
                longer = head + ending[: len(places)] + bytes([byte])
                if (clear := after._clear_bytes(rest, longer)) == len(rest):
                    return longer + rest
                if clear >= 0:
                    consider(longer, after, rest, clear)
                    if (branches := branches + 1) == _BRANCHES:
                        break
            if places:
                heapq.heappush(queue, (distance + 1, next(order), head, ending, places))
        return None
