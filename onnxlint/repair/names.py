"""Fresh, readable names."""

from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self.counts = Counter(taken)
        self._suffixes: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.counts:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem] + 1}"
        self.counts[name] = 1
        return name
