"""The way that an answer has come, and how far it can still go back.

A token is provisional while the place before it is kept here. Streams wait for it that long, so places
are given up as soon as nothing can lead back to them.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from handrail.constraints.matcher import Matcher
from handrail.constraints.position import Position
from handrail.text.written import Written

#: To end at a word, a number or an item, or to undo a banned phrase, up to this many tokens are taken back.
MAX_TAKEN_BACK = 48


@dataclass(slots=True)
class Place:
    position: Position
    ending: bytes | None
    #: The ending's tokens, if they had to be counted.
    spelled: list[int] | None = None

    def made_up_before(self, data: bytes) -> bytes | None:
        """What ending here would have to invent. None unless a word, number or item ends before `data`."""
        if data and self.ending is not None and self.position.breaks_before(data[0]):
            return self.ending.lstrip(b'"]}')
        return None


class Trail:
    def __init__(self, start: Place, matcher: Matcher | None, budget: int) -> None:
        self.written = Written()
        self.budget = budget
        self._matcher = matcher
        #: One before each provisional token, and then the present one.
        self._places = [start]
        #: (tokens before it, what it makes up) for the breaks that are worth going back to.
        self._breaks: list[tuple[int, bytes]] = []
        #: The bytes of the ending after each token.
        self._needs: list[int] = []

    def fork(self, matcher: Matcher | None) -> "Trail":
        other = copy.copy(self)
        other.written, other._matcher = self.written.fork(), matcher
        other._places, other._breaks, other._needs = (
            self._places.copy(),
            self._breaks.copy(),
            self._needs.copy(),
        )
        return other

    @property
    def here(self) -> Place:
        return self._places[-1]

    @here.setter
    def here(self, place: Place) -> None:
        self._places[-1] = place

    @property
    def committed(self) -> int:
        return len(self.written) - len(self._places) + 1

    @property
    def tokens_left(self) -> int:
        return self.budget - len(self.written)

    def push(self, token: int, data: bytes, place: Place, *, forced: bool, matched: Sequence[int]) -> None:
        """`matched` are the tokens that the matcher reads for this one."""
        written = self.written
        if self._matcher:
            for each in matched:
                self._matcher.advance(each)
        if (made_up := self.here.made_up_before(data)) is not None:
            # An earlier break matters only if it makes up less, and the budget could send us back to it.
            near = self.tokens_left - len(self.here.ending or b"") < 2 * MAX_TAKEN_BACK
            self._breaks = [each for each in self._breaks if near and _makes_up_less(each[1], made_up)]
            self._breaks.append((len(written), made_up))
        written.add(token, data, forced=forced)
        self._places.append(place)
        self._needs.append(len(place.ending or b""))
        oldest = max(self.committed, len(written) - MAX_TAKEN_BACK)
        self._breaks = [each for each in self._breaks if each[0] >= oldest]
        suspect = written.tokens_before(len(written.text) - place.position.suspect_bytes)
        keep_from = max(oldest, min([suspect, *(index for index, _ in self._breaks)]))
        del self._places[: keep_from - self.committed]

    def stop(self, token: int) -> None:
        self.written.stop(token)
        self.commit()

    def commit(self) -> None:
        del self._places[:-1]

    def go_back(self, count: int) -> None:
        del self._places[-count:], self._needs[-count:]
        self.written.take_back(count)
        self._breaks = [each for each in self._breaks if each[0] < len(self.written)]
        if self._matcher:
            self._matcher.go_back(count)

    def last_break(self, wanted: bytes) -> tuple[int, bytes]:
        """How many tokens the unfinished word or item has, and all that the model wanted from its start.

        The nearest break is best, unless an earlier one only leaves out what would have to be made up: a
        list is better without its last item than with an item whose fields are filled in.
        """
        count, best, whole = 0, None, wanted
        for back, place in enumerate(reversed(self._places)):
            if back:
                whole = self.written.piece(len(self.written) - back) + whole
            made_up = place.made_up_before(whole)
            if made_up is not None and (best is None or _makes_up_less(made_up, best)):
                count, best, wanted = back, made_up, whole
        return count, wanted

    def recent_needs(self, span: int) -> Iterator[int]:
        """The sizes that the ending had over the last `span` bytes, newest first."""
        since = self.written.tokens_before(len(self.written.text) - span)
        return itertools.islice(reversed(self._needs), len(self.written) - max(0, since))


def _makes_up_less(one: bytes, other: bytes) -> bool:
    return other.endswith(one) and one != other
