"""One answer under its constraint: which tokens it may take, and how it is closed.

The guide always holds a valid ending that fits the tokens left. A token is taken only if that stays
true after it. So no dead end is ever entered, and the budget never runs out inside an answer.
"""

import enum
import itertools
import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handrail.constraints.lexicon import Lexicon
from handrail.constraints.matcher import Matcher
from handrail.constraints.position import Position, Prefixed
from handrail.errors import BudgetError, ConstraintError, GenerationError

#: To end at a word, a number or an item, up to this many tokens are taken back.
MAX_TAKEN_BACK = 48
# A repetition is honest if the ending has shrunk over this many bytes: the constraint is asking for it.
_PROGRESS_BYTES = 100
# In a grammar, where no ending was found, the answer may go on only while this many tokens are spare.
_SPARE_FOR_UNKNOWN = 24


class Verdict(enum.Enum):
    TAKEN = enum.auto()
    ILLEGAL = enum.auto()
    TOO_LONG = enum.auto()
    LOOP = enum.auto()


@dataclass(slots=True)
class _Place:
    position: Position
    ending: bytes | None
    #: The ending's tokens, if they had to be counted.
    spelled: list[int] | None = None


class Guide:
    def __init__(
        self,
        start: Position,
        matcher: Matcher | None,
        lexicon: Lexicon,
        lock: threading.RLock,
        budget: int,
        *,
        close: bool,
        guard: bool,
    ) -> None:
        self._matcher, self._lexicon, self._lock = matcher, lexicon, lock
        self._budget, self._close, self._guard = budget, close, guard
        self.tokens: list[int] = []
        self.forced: list[bool] = []
        self.discarded_tokens = 0
        #: The JSON Pointers of the values that the engine ended or filled in.
        self.shortened: dict[str, None] = {}
        #: Whether the budget had a say in the answer.
        self.pressed = False
        #: The fewest tokens that the answer has had since this was last read.
        self.low_water = 0
        self._ended = False
        #: (bytes written, bytes of the ending) after each token.
        self._progress: list[tuple[int, int]] = []
        #: The places that can still be gone back to; the last is the present one.
        with lock:
            self._places = [self._first_place(start)]

    @property
    def complete(self) -> bool:
        with self._lock:
            return self._position.complete and (self._matcher is None or self._matcher.complete)

    @property
    def finished(self) -> bool:
        """The answer is valid, and nothing more will be added."""
        with self._lock:
            stopped = self._ended or self._position.finished or bool(self._matcher and self._matcher.finished)
            return stopped and self.complete

    def allows(self, token: int) -> bool:
        """A quick first test. `offer` has the last word."""
        return self._matcher is None or self._matcher.allows(token)

    def legal_run(self, tokens: list[int]) -> int:
        return self._matcher.legal_run(tokens) if self._matcher else len(tokens)

    def mask(self) -> NDArray[np.bool_]:
        """At least every token that `offer` would take."""
        mask = self._matcher.mask() if self._matcher else np.ones(len(self._lexicon.pieces), bool)
        if isinstance(self._position, Prefixed):
            agreeing = np.zeros_like(mask)
            for rest in self._position.rests:
                agreeing[self._lexicon.ids_agreeing_with(rest)] = True
            mask &= agreeing
        return mask

    def narrow(self, mask: NDArray[np.bool_], refused: int, *, thoroughly: bool) -> None:
        """Take a refused token out of a mask, with all that fail for the same reason."""
        mask[refused] = False
        data, position = self._lexicon.pieces[refused], self._position
        with self._lock:
            for end in range(1, len(data) + 1):
                after = position.feed(data[:end])
                if after is None or (after.decisive and after.ending() is None) or self._stalls(after):
                    mask[self._lexicon.ids_starting_with(data[:end])] = False
                    if (before := position.feed(data[: end - 1])) and before.capped(data[end - 1]):
                        self.shortened[before.pointer(data[end - 1])] = None
                    break
            for byte in range(256) if thoroughly else ():
                if position.step(byte) is None:
                    mask[self._lexicon.ids_starting_with(bytes([byte]))] = False

    def offer(self, token: int, *, forced: bool = False) -> Verdict:
        """Take a token that the matcher allows, or say why not."""
        with self._lock:
            if token in self._lexicon.stop_ids:
                if not self.complete:
                    return Verdict.ILLEGAL
                self._ended = True
                self._push(token, self._places[-1], forced=False)
                return Verdict.TAKEN
            position = self._position.feed(self._lexicon.pieces[token])
            if position is None:
                return Verdict.ILLEGAL
            place = self._place_after(token, position)
            if isinstance(place, Verdict):
                return place
            if self._guard and not forced and self._degenerates(place):
                if not position.stalling or self._position.complete:
                    return Verdict.LOOP
                if not self._lexicon.pieces[token].decode(errors="replace").strip():
                    self.shortened[""] = None
                    return Verdict.ILLEGAL
            self._push(token, place, forced=forced)
            return Verdict.TAKEN

    def take_forced(self) -> None:
        """Add the tokens that the constraint dictates."""
        while len(self.tokens) < self._budget and not self.finished and (tokens := self._dictated()):
            for token in tokens[: self._budget - len(self.tokens)]:
                if (verdict := self.offer(token, forced=True)) is not Verdict.TAKEN:
                    self.overrule(token, verdict)
                    break

    def overrule(self, token: int, verdict: Verdict) -> None:
        """Write the ending in place of a token that the model wanted, as far as the two differ."""
        with self._lock:
            wanted, named = self._lexicon.pieces[token], len(self.shortened)
            respelled = verdict is Verdict.TOO_LONG and self._respell(wanted)
            if verdict is not Verdict.ILLEGAL and not respelled and not self._position.settled:
                wanted = self._back_to_a_break(wanted)
            place = self._places[-1]
            if (
                place.ending is None
                or (spelled := place.spelled or self._lexicon.spell(place.ending)) is None
            ):
                raise GenerationError(
                    "No token of this model can continue the answer. Loosen the constraint."
                )
            agreed = sum(
                1
                for _ in itertools.takewhile(lambda p: p[0] == p[1], zip(wanted, place.ending, strict=False))
            )
            if agreed < len(wanted) and (fork := place.position.feed(wanted[:agreed])):
                self.shortened[fork.pointer(wanted[agreed])] = None
            self._write(spelled, agreed, at_least=min(agreed + 1, len(wanted)))
            self.pressed |= verdict is Verdict.TOO_LONG and (
                agreed < len(wanted) or len(self.shortened) > named
            )
            self._ended = agreed == len(place.ending) < len(wanted) or (self._ended and not spelled)
            if agreed < len(wanted):  # Never go back over this, or the same choice would come up again.
                del self._places[:-1]

    def _respell(self, wanted: bytes) -> bool:
        """What the model is heading for may fit in other tokens: "false" does where "f" and "alse" do not."""
        here, after = self._position, self._position.feed(wanted)
        rest = after.ending(self._lexicon) if after and after.settled else None
        spelled = None if rest is None else self._lexicon.spell(wanted + rest)
        if rest is None or spelled is None or len(spelled) > self._budget - len(self.tokens):
            return False
        self._places[-1] = _Place(here, wanted + rest, spelled)
        return True

    def _write(self, spelled: list[int], agreed: int, at_least: int) -> None:
        written = 0
        for n, token in enumerate(spelled[: self._budget - len(self.tokens)]):
            if n and written >= at_least:
                return
            position, data = self._position, self._lexicon.pieces[token]
            for byte in data:
                if written >= agreed:
                    self.shortened.update(dict.fromkeys(position.decided_by(byte)))
                if (after := position.step(byte)) is None:
                    raise GenerationError("The ending that was found is not valid. Please report the schema.")
                position, written = after, written + 1
            self._push(
                token,
                _Place(position, (self._places[-1].ending or b"")[len(data) :], spelled[n + 1 :]),
                forced=True,
            )

    @property
    def _position(self) -> Position:
        return self._places[-1].position

    def _first_place(self, start: Position) -> _Place:
        ending = start.ending()
        if ending is None and start.decisive:
            raise ConstraintError("No valid answer starts with any of the prefixes.")
        if ending is None or not self._close:
            return _Place(start, ending)
        if place := self._fitted(start, ending, self._budget):
            return place
        spellings = [
            tokens
            for each in (ending, start.ending(self._lexicon))
            if (tokens := self._lexicon.spell(each or ending))
        ]
        if not spellings:
            raise ConstraintError("This model's vocabulary cannot write the shortest valid answer.")
        if not start.decisive:  # The search may have missed a shorter answer, so the model may try.
            return _Place(start, None)
        needed = min(map(len, spellings))
        raise BudgetError(
            f"The shortest valid answer needs {needed} tokens. Raise max_tokens to at least that.", needed
        )

    def _place_after(self, token: int, position: Position) -> _Place | Verdict:
        held, data = self._places[-1], self._lexicon.pieces[token]
        left = self._budget - len(self.tokens) - 1
        inherited = (
            held.ending[len(data) :] if held.ending is not None and held.ending.startswith(data) else None
        )
        if inherited is not None and position.decisive and self._lexicon.surely_fits(inherited, left):
            return _Place(position, inherited)
        ending = position.ending()
        if ending is None and inherited is None:
            if position.decisive:
                return Verdict.ILLEGAL
            spare = held.ending is None or not self._close or left - len(held.ending) >= _SPARE_FOR_UNKNOWN
            return _Place(position, None) if spare else Verdict.TOO_LONG
        for each in (ending, inherited):
            if each is not None and (
                place := self._fitted(position, each, left) if self._close else _Place(position, each)
            ):
                return place
        if held.spelled and held.spelled[0] == token:
            return _Place(position, inherited, held.spelled[1:])
        return Verdict.TOO_LONG if held.ending is not None else _Place(position, None)

    def _fitted(self, position: Position, ending: bytes, tokens_left: int) -> _Place | None:
        if self._lexicon.surely_fits(ending, tokens_left):
            return _Place(position, ending)
        for by_tokens in (False, True):  # Fewest bytes is not always fewest tokens.
            text = position.ending(self._lexicon) if by_tokens else ending
            spelled = None if text is None else self._lexicon.spell(text)
            if spelled is not None and len(spelled) <= tokens_left:
                return _Place(position, text, spelled)
        return None

    def _stalls(self, position: Position) -> bool:
        return self._guard and position.stalling and self._degenerates(_Place(position, position.ending()))

    def _degenerates(self, place: _Place) -> bool:
        if not (place.position.stalling or (place.ending is not None and place.position.looping)):
            return False
        written = self._progress[-1][0] if self._progress else 0
        span = _PROGRESS_BYTES // 2 if place.position.stalling else _PROGRESS_BYTES
        recent = itertools.takewhile(lambda entry: entry[0] > written - span, reversed(self._progress))
        needed = len(place.ending or b"")
        return needed >= min((ending for _, ending in list(recent)[-12:]), default=0)

    def _dictated(self) -> list[int]:
        if tokens := self._matcher.forced() if self._matcher else []:
            return tokens
        with self._lock:
            data, last = self._position.dictated()
        tokens = self._lexicon.usual_spelling(data) if data else []
        tokens = tokens if last else tokens[:-1]  # That one may merge with what follows.
        return tokens[: self.legal_run(tokens)] if tokens else []

    def _back_to_a_break(self, wanted: bytes) -> bytes:
        """Take back an unfinished word or item. Returns all that the model wanted from there.

        The nearest break is best, unless an earlier one only leaves out what would have to be made up: a
        list is better without its last item than with an item whose fields are filled in.
        """
        count, best, whole = 0, None, wanted
        for back, place in enumerate(reversed(self._places)):
            if back:
                whole = self._lexicon.pieces[self.tokens[-back]] + whole
            if whole and place.ending is not None and place.position.breaks_before(whole[0]):
                made_up = place.ending.lstrip(b'"]}')
                if best is None or (best.endswith(made_up) and best != made_up):
                    count, best, wanted = back, made_up, whole
        if count:
            del self.tokens[-count:], self.forced[-count:], self._places[-count:], self._progress[-count:]
            self.discarded_tokens += count
            self.low_water = min(self.low_water, len(self.tokens))
            if self._matcher:
                self._matcher.go_back(count)
        return wanted

    def _push(self, token: int, place: _Place, *, forced: bool) -> None:
        if self._matcher and token not in self._lexicon.stop_ids:
            self._matcher.advance(token)
        self.tokens.append(token)
        self.forced.append(forced)
        del self._places[:-MAX_TAKEN_BACK]
        self._places.append(place)
        written = self._progress[-1][0] if self._progress else 0
        self._progress.append((written + len(self._lexicon.pieces[token]), len(place.ending or b"")))
