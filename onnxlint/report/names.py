"""Shorten the long names in a finding by the paths that they share, as in `.../Mul_output_0`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

_MAX_UNSHORTENED_LENGTH = 20  # a name this long is not worth shortening
# Exporters join the names of modules with slashes or dots.
_PATH = re.compile(r"(?<![^\s(`])[^\s(),`]*[/.][^\s(),`]*")
_ELLIPSIS = "..."


def make_name_shortener(texts: Iterable[str]) -> Callable[[str], str]:
    """A function that replaces shared prefixes of long names in `texts` by "...". Distinct names stay distinct."""
    names = {name for text in texts for name in _PATH.findall(text)}
    sharers = Counter(prefix for name in names for prefix in _path_prefixes(name))
    shared = [prefix for prefix, count in sharers.items() if count > 1]
    # The prefix that most names share comes first, so that what sets one name apart from the rest stays.
    shared.sort(key=lambda prefix: (-sharers[prefix] * len(prefix), prefix))
    short = {name: _elide_first_matching_prefix(shared, name) for name in names if len(name) > _MAX_UNSHORTENED_LENGTH}
    taken = Counter([*short.values(), *names - short.keys()])
    unique = {name: shortened for name, shortened in short.items() if taken[shortened] == 1}
    return lambda text: _PATH.sub(lambda match: unique.get(match[0], match[0]), text)


def _path_prefixes(name: str) -> list[str]:
    """Return the prefixes of a name that end before a `/` or a `.`, if they are longer than "...".

    A dot before a digit, as in `layers.0`, does not end a prefix.
    """
    return [name[: match.start()] for match in re.finditer(r"/|\.(?!\d)", name) if match.start() > len(_ELLIPSIS)]


def _elide_first_matching_prefix(prefixes: list[str], name: str) -> str:
    own = set(_path_prefixes(name))
    prefix = next((prefix for prefix in prefixes if prefix in own), None)
    return _ELLIPSIS + name[len(prefix) :].removeprefix(".") if prefix else name
