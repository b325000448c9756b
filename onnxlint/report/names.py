"""Shorten the long names in a finding by the paths that they share, as in `.../Mul_output_0`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

_SHORT = 20  # a name this long is not worth shortening
# Exporters join the names of modules with slashes or dots.
_PATH = re.compile(r"(?<![^\s(`])[^\s(),`]*[/.][^\s(),`]*")
_GAP = "..."


def shortener(texts: Iterable[str]) -> Callable[[str], str]:
    """A function that shortens the names of these texts wherever they stand. Names that differ still do."""
    names = {name for text in texts for name in _PATH.findall(text)}
    sharers = Counter(prefix for name in names for prefix in _prefixes(name))
    shared = [prefix for prefix, count in sharers.items() if count > 1]
    # The prefix that most names share comes first, so that what sets one name apart from the rest stays.
    shared.sort(key=lambda prefix: (-sharers[prefix] * len(prefix), prefix))
    short = {name: _without_first(shared, name) for name in names if len(name) > _SHORT}
    taken = Counter([*short.values(), *names - short.keys()])
    unique = {name: shortened for name, shortened in short.items() if taken[shortened] == 1}
    return lambda text: _PATH.sub(lambda match: unique.get(match[0], match[0]), text)


def _prefixes(name: str) -> list[str]:
    """The starts of a name that end before a separator. A dot before a digit is none, as in `layers.0`."""
    return [name[: match.start()] for match in re.finditer(r"/|\.(?!\d)", name) if match.start() > len(_GAP)]


def _without_first(prefixes: list[str], name: str) -> str:
    own = set(_prefixes(name))
    prefix = next((prefix for prefix in prefixes if prefix in own), None)
    return _GAP + name[len(prefix) :].removeprefix(".") if prefix else name
