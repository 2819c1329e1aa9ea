"""Finding stop strings in an answer's bytes, however its tokens split them."""

from collections.abc import Callable, Sequence


class Stops:
    def __init__(self, strings: Sequence[str], may_end: Callable[[bytes], bool] = lambda text: True) -> None:
        """A stop string counts only where `may_end` approves of the text before it."""
        self._strings = [string.encode() for string in strings]
        self._may_end = may_end

    def find(self, text: bytearray, new_from: int) -> tuple[int, str] | None:
        """Where the answer ends, and on which string. Only matches that end from `new_from` on count."""
        hits = []
        for string in self._strings:
            at = max(0, new_from - len(string) + 1)
            while (at := text.find(string, at)) >= 0:
                hits.append((at + len(string), at))
                at += 1
        ends = ((start, end) for end, start in sorted(hits) if self._may_end(bytes(text[:start])))
        return next(((start, text[start:end].decode()) for start, end in ends), None)

    def undecided_from(self, text: bytearray, start: int, end: int) -> int:
        """The first byte in `text[start:end]` from which the rest could grow into a stop string, or `end`."""
        first = end
        for string in self._strings:
            at = max(start, end - len(string) + 1)
            while (at := text.find(string[0], at, first)) >= 0 and not string.startswith(text[at:end]):
                at += 1
            first = first if at < 0 else at
        return first
