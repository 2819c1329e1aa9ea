"""Warnings about gold, each told once, and only the first few of each kind."""

from collections import Counter
from collections.abc import Callable

_SHOWN = 10


class Notes:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._counts = tell, Counter[str]()
        self.told: list[str] = []

    def add(self, kind: str, message: str | Callable[[], str]) -> None:
        """`kind` is a plural, such as "Unscored cells". A function is called only if it is shown."""
        if isinstance(message, str) and message in self.told:
            return
        self._counts[kind] += 1
        if self._counts[kind] <= _SHOWN:
            self.tell(message if isinstance(message, str) else message())

    def tell(self, message: str) -> None:
        if message not in self.told:
            self.told.append(message)
            self._tell(message)

    def finish(self) -> None:
        for kind, count in self._counts.items():
            if count > _SHOWN:
                self.tell(f"{kind}, besides those named: {count - _SHOWN:,}.")
        self._counts.clear()
