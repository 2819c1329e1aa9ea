"""KV cell allocation, with lazy compaction. Bookkeeping only: the caller moves the data.

Attention reads cells 0 to `window`, and appends a batch's tokens there. Its cost grows with the window,
so tokens that are not ancestors of the batch are moved to the far end of the cache.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from handrail.backends.protocol import NO_PARENT, ForwardBatch

Indices: TypeAlias = NDArray[np.intp]

_FREE = -1
# Costs, in units of one token attending to one cell: reading a cell in a pass, and moving one.
_READ_COST = 4
_MOVE_COST = 32


@dataclass(frozen=True, slots=True)
class Layout:
    #: Before the pass, copy these cells to those, all at once.
    sources: Indices
    targets: Indices
    #: [tokens of the pass, cells in the window after it]: which cells each token attends to.
    visible: NDArray[np.bool_]
    #: The position of the token in each cell of the window.
    positions: Indices

    def within(self, sliding_window: int | None) -> NDArray[np.bool_]:
        """`visible`, for a layer that looks back over so many positions only."""
        if sliding_window is None:
            return self.visible
        return self.visible & (self.positions > self.positions[-len(self.visible) :, None] - sliding_window)


class Cells:
    """A token keeps one *slot* for life, while its *cell* changes when it is moved."""

    def __init__(self, capacity: int, sliding_window: int | None = None) -> None:
        self._sliding_window = sliding_window
        self._slots: dict[int, int] = {}
        self._spare_slots = list(range(capacity - 1, -1, -1))
        self._parent = [NO_PARENT] * capacity
        self._position = np.zeros(capacity, np.intp)
        self._cell = np.zeros(capacity, np.intp)
        self._occupant = np.full(capacity, _FREE, np.intp)
        self._window = 0
        self._wasted = 0.0
        #: The slots from the root to each leaf of the last pass, by key, to save walking them again.
        self._recent_paths: dict[int, Indices] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def place(self, batch: ForwardBatch) -> Layout:
        if len(batch) > len(self._spare_slots):
            raise ValueError("the pass does not fit")
        row_of = {key: row for row, key in enumerate(batch.keys)}
        paths = {parent: self._path(parent) for parent in set(batch.parents) - row_of.keys()}
        needed = np.zeros(len(self._occupant), bool)
        for path in paths.values():
            needed[self._cell[path]] = True
        sources, targets = self._arrange(needed, len(batch))

        start, self._window = self._window, self._window + len(batch)
        visible = np.zeros((len(batch), self._window), bool)
        origins: list[int] = []
        for row, (key, parent) in enumerate(zip(batch.keys, batch.parents, strict=True)):
            slot = self._slots[key] = self._spare_slots.pop()
            self._parent[slot] = NO_PARENT if parent == NO_PARENT else self._slots[parent]
            self._position[slot], self._cell[slot] = batch.positions[row], start + row
            self._occupant[start + row] = slot
            if parent in row_of:
                visible[row] = visible[row_of[parent]]
            else:
                visible[row, self._cell[paths[parent]]] = True
            visible[row, start + row] = True
            origins.append(origins[row_of[parent]] if parent in row_of else parent)

        new_slots = self._occupant[start : self._window]
        self._recent_paths = {
            leaf: np.concatenate([paths[origins[row_of[leaf]]], new_slots[visible[row_of[leaf], start:]]])
            for leaf in row_of.keys() - set(batch.parents)
        }
        layout = Layout(sources, targets, visible, self._position[self._occupant[: self._window]])
        return replace(layout, visible=layout.within(self._sliding_window))

    def drop(self, keys: Iterable[int]) -> None:
        for key in keys:
            slot = self._slots.pop(key)
            self._occupant[self._cell[slot]] = _FREE
            self._spare_slots.append(slot)
            self._recent_paths.pop(key, None)

    def force_compaction(self) -> None:
        """Move all unneeded cells out of the next window. A mask cannot hide a cell that holds NaN."""
        self._wasted = np.inf

    def _path(self, key: int) -> Indices:
        if key in self._recent_paths:
            return self._recent_paths[key]
        path, slot = [], NO_PARENT if key == NO_PARENT else self._slots[key]
        while slot != NO_PARENT:
            path.append(slot)
            slot = self._parent[slot]
        return np.array(path, np.intp)

    def _arrange(self, needed: NDArray[np.bool_], incoming: int) -> tuple[Indices, Indices]:
        """Bring the needed cells into the window, and free the cells right after it."""
        count = int(needed.sum())
        idle = self._window - count
        # Compact once attending to idle cells has cost as much as moving them would.
        self._wasted += idle * (incoming + _READ_COST)
        if (
            self._wasted >= idle * _MOVE_COST
            or needed[self._window :].any()
            or self._window + incoming > len(needed)
            or (self._occupant[self._window : self._window + incoming] != _FREE).any()
        ):
            self._window, self._wasted = count, 0
        else:
            return np.empty(0, np.intp), np.empty(0, np.intp)

        end = count + incoming
        fetched = count + np.flatnonzero(needed[count:])
        displaced = np.flatnonzero((self._occupant[:end] != _FREE) & ~needed[:end])
        # Highest first: memory is only taken when a cell is first written, so both ends stay compact.
        room = end + np.flatnonzero((self._occupant[end:] == _FREE) | needed[end:])[::-1]
        sources = np.concatenate([fetched, displaced])
        targets = np.concatenate([np.flatnonzero(~needed[:count]), room[: len(displaced)]])
        moved = self._occupant[sources]
        self._occupant[sources] = _FREE
        self._occupant[targets] = moved
        self._cell[moved] = targets
        return sources, targets
