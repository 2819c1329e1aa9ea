"""Early eviction of the cached tokens of contexts that were garbage-collected, so that memory stays flat."""

from collections import deque
from functools import cached_property

from handrail.engine.prefix_cache import Node, PrefixCache

#: Of the contexts that are gone, the last stays cached, and those before it up to this many tokens in all.
KEPT_TOKENS = 2048


class Lease:
    """The last cache nodes of one context's requests. Only the engine's thread uses it."""

    def __init__(self) -> None:
        self.tips: set[Node] = set()

    def add(self, tip: Node) -> None:
        if len(self.tips) % 256 == 255:
            self.tips = {each for each in self.tips if each.is_cached}
        self.tips.add(tip)

    @cached_property
    def size(self) -> int:
        """Its cached tokens. They are counted once, after the context is gone."""
        seen = set[Node]()
        for node in self.tips:
            while node.parent and node not in seen:
                seen.add(node)
                node = node.parent
        return len(seen)


class Leases:
    def __init__(self, cache: PrefixCache) -> None:
        self._cache = cache
        #: Any thread may append to it, even from a finaliser.
        self.ended: deque[Lease] = deque()

    def evict_ended(self) -> None:
        ended = [self.ended.popleft() for _ in range(len(self.ended))]
        ended = [lease for lease in ended if lease.tips]
        total = sum(lease.size for lease in ended)
        while len(ended) > 1 and total > KEPT_TOKENS:
            total -= (lease := ended.pop(0)).size
            for tip in lease.tips:
                self._cache.prune(tip)
        self.ended.extendleft(reversed(ended))
