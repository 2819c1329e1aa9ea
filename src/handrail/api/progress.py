"""Progress bars on stderr while a model is built and loaded. The hub's client draws its own for downloads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handrail.types import Progress


@contextmanager
def progress_bars(enabled: bool | None) -> Iterator[Progress]:
    """By default, only on a terminal."""
    if enabled is None:
        enabled = sys.stderr is not None and sys.stderr.isatty()
    if not enabled:
        yield lambda stage, done, total: None
        return
    from tqdm.auto import tqdm

    bars: dict[str, Any] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            bars[stage] = tqdm(desc=stage, total=total, leave=False, bar_format="{l_bar}{bar}| {elapsed}")
        bars[stage].update(done - bars[stage].n)
        if done >= total:
            bars.pop(stage).close()

    try:
        yield report
    finally:
        for bar in bars.values():
            bar.close()
