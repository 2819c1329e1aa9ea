"""Finding stop strings in an answer's bytes, however its tokens split them."""

from collections.abc import Callable, Sequence


class Stops:
    def __init__(self, strings: Sequence[str], may_end: Callable[[bytes], bool] = lambda text: True) -> None:
        """A stop string counts only where `may_end` approves of the text before it."""
        self._strings = [string.encode() for string in strings]
        self._may_end = may_end

    def find(self, text: bytes, new_from: int) -> int | None:
        """Where the answer ends, looking only at matches that end in the bytes from `new_from`."""
        hits = []
        for string in self._strings:
            at = max(0, new_from - len(string) + 1)
            while (at := text.find(string, at)) >= 0:
                hits.append((at + len(string), at))
                at += 1
        return next((start for _, start in sorted(hits) if self._may_end(text[:start])), None)
