"""What a training run tells its user: notes, warnings, and how far it is."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm.auto import tqdm

_SECONDS_BETWEEN_LINES = 30


@dataclass(frozen=True, slots=True)
class Reporter:
    say: Callable[[str], None]
    #: For what the user should see even if `say` goes nowhere.
    alert: Callable[[str], None]
    #: Whether to draw bars. By default, on a terminal. Without them, progress is said now and then.
    bars: bool | None = None
    #: Called before text goes to another machine. It raises to refuse.
    confirm: Callable[[], object] = lambda: None
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.alert(message)

    def announce(self, message: str, *, leaves_machine: bool) -> None:
        self.alert(message + " They will leave this machine." * leaves_machine)
        if leaves_machine:
            self.confirm()

    @contextmanager
    def stage(self, name: str, total: int, done: int = 0) -> Iterator[Callable[[int], object]]:
        """Yields a function to call with each amount of work that is finished."""
        if sys.stderr is not None and sys.stderr.isatty() if self.bars is None else self.bars:
            layout = "{l_bar}{bar}| {elapsed} so far, {remaining} left"
            with tqdm(
                desc=name, total=total, initial=done, bar_format=layout, smoothing=0.02, leave=False
            ) as bar:
                yield bar.update
            return
        before, started = done, time.monotonic()
        next_line = started + _SECONDS_BETWEEN_LINES / 6

        def advance(amount: int) -> None:
            nonlocal done, next_line
            done += amount
            if (now := time.monotonic()) >= next_line and done < total:
                left = tqdm.format_interval((now - started) * (total - done) / (done - before))
                self.say(f"{name}: {done / total:.0%}, {left} left.")
                next_line = now + _SECONDS_BETWEEN_LINES

        yield advance
