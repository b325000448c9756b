"""Split some items into two sides so that the fewest links have items on both. It is a minimum cut of a hypergraph."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

Capacities = dict[Hashable, dict[Hashable, float]]
_INFINITE = float("inf")


def min_cut_source_side(source: Hashable, sink: Hashable, links: Iterable[Iterable[Hashable]]) -> set[Hashable]:
    """Find a minimum cut between `source` and `sink`, and return the vertices on the source's side.

    Each of `links` is a hyperedge that costs 1 to cut. Of equally good cuts, that with the smallest source side wins.
    """
    capacities: Capacities = defaultdict(lambda: defaultdict(float))
    items = {source}
    for link in links:
        # Cutting a link costs one, however many of its items are on each side.
        entry, exit_ = object(), object()
        capacities[entry][exit_] = 1
        for item in link:
            items.add(item)
            capacities[item][entry] = capacities[exit_][item] = _INFINITE
    reached: dict[Hashable, Hashable] = {}
    # A start that finds no path never finds one later, and nor does anything that it reached.
    for start in list(capacities[source]):
        while start not in reached:
            found = _find_augmenting_path(capacities, start, sink, source, reached)
            if sink in found:
                _push_flow_along_path(capacities, found, start, sink)
            else:
                reached |= found
    return items.intersection([source, *reached])


def _find_augmenting_path(
    capacities: Capacities, start: Hashable, sink: Hashable, source: Hashable, dead: dict[Hashable, Hashable]
) -> dict[Hashable, Hashable]:
    """Search breadth-first from `start` for `sink`, along edges with capacity left, avoiding `dead` vertices.

    Returns a map from each vertex reached to its predecessor. It contains `sink` only if there is a path.
    """
    before, queue = {start: start}, [start]
    for point in queue:  # grows as it is read
        for later, capacity in capacities[point].items():
            if capacity and later not in before and later not in dead and later != source:
                before[later] = point
                if later == sink:
                    return before
                queue.append(later)
    return before


def _push_flow_along_path(
    capacities: Capacities, before: dict[Hashable, Hashable], start: Hashable, point: Hashable
) -> None:
    while point != start:
        capacities[before[point]][point] -= 1
        capacities[point][before[point]] += 1
        point = before[point]
