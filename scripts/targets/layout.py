"""How a table is stored: JSON with one operator to a line, so that an update can be reviewed.

In a table of ONNX Runtime, `kernels` has for each operator that the runtime knows a list of
`[first version, last version, constraints]`, and `expansions` a list of
`[first opset, last opset, placement, constraints]`. Constraints map type variables to indices into `type_sets`.
An operator with two function bodies has a second key in `expansions`, which names the condition.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

Constraints = dict[str, frozenset[str]]


class Entry(NamedTuple):
    first: int
    last: int
    constraints: Constraints
    where: str | None = None  # of an expansion


Section = dict[str, list[Entry]]


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """Fewer entries that match the same nodes."""
    entries = list(entries)
    for variable in sorted({name for entry in entries for name in entry.constraints}):
        entries = _merge_types(entries, variable)
    result: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: (_contents(entry), entry.first)):
        if result and _contents(result[-1]) == _contents(entry) and entry.first <= result[-1].last + 1:
            result[-1] = result[-1]._replace(last=max(entry.last, result[-1].last))
        else:
            result.append(entry)
    return sorted(result, key=lambda entry: entry.first)


def _contents(entry: Entry, without: str = "") -> str:
    constraints = sorted((name, sorted(types)) for name, types in entry.constraints.items() if name != without)
    return repr((entry.where, sorted(entry.constraints), constraints))


def _merge_types(entries: list[Entry], variable: str) -> list[Entry]:
    """Join the entries that differ only in this variable."""
    groups: dict[tuple[int, int, str], Entry] = {}
    for entry in entries:
        key = (entry.first, entry.last, _contents(entry, without=variable))
        earlier = groups.setdefault(key, entry)
        if variable in entry.constraints:
            types = earlier.constraints[variable] | entry.constraints[variable]
            groups[key] = entry._replace(constraints={**entry.constraints, variable: types})
    return list(groups.values())


def packed(head: dict[str, Any], kernels: Section, expansions: Section) -> dict[str, Any]:
    sections = {"kernels": kernels, "expansions": expansions}
    sections = {name: {key: merged(section[key]) for key in sorted(section)} for name, section in sections.items()}
    type_sets: dict[str, int] = {}

    def pack(entry: Entry) -> list[Any]:
        spelled = {name: "|".join(sorted(types)) for name, types in sorted(entry.constraints.items())}
        indices = {name: type_sets.setdefault(types, len(type_sets)) for name, types in spelled.items()}
        return [entry.first, entry.last, *([entry.where] if entry.where else []), indices]

    stored = {name: {key: list(map(pack, section[key])) for key in section} for name, section in sections.items()}
    return {**head, "type_sets": list(type_sets), **stored}


def text(table: dict[str, Any]) -> str:
    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    def spread(name: str, value: Any) -> str:
        if name == "type_sets":
            return "[\n" + ",\n".join(map(compact, value)) + "\n]"
        if name in ("kernels", "expansions", "operators"):
            return "{\n" + ",\n".join(f"{compact(key)}:{compact(line)}" for key, line in value.items()) + "\n}"
        return compact(value)

    return "{\n" + ",\n".join(f"{compact(name)}:{spread(name, value)}" for name, value in table.items()) + "\n}\n"
