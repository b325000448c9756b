"""The kernels of a provider: as it lists them, or for the web, which lists none, as far as it has the CPU's."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from onnxlint.model.dtypes import type_from_onnx_name
from onnxlint.ops import signatures
from onnxlint.ops.signatures import Signature
from scripts.targets import samples
from scripts.targets.layout import Entry, Section, merged
from scripts.targets.oracle import Oracle

# The other domains hold private layouts, which depend on the hardware, or operators for training.
DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
_OPEN_ENDED = 2**31 - 1
_LACKS_KERNEL = re.compile(
    "Could not find an implementation|Failed to find kernel|No Op registered|is not a registered function/op"
)


def listed(description: dict[str, Any]) -> Section:
    section: Section = {f"{domain}::{op}": [] for domain, op in description["operators"] if domain in DOMAINS}
    for domain, op, first, last, constraints in description["kernels"]:
        if domain in DOMAINS and (
            signature := signatures.find_signature(domain, op, first if last == _OPEN_ENDED else last)
        ):
            types = {_variable(signature, name): frozenset(map(_spell, types)) for name, types in constraints.items()}
            # An open end is no promise: the runtime matches such a kernel with its first version alone.
            section[f"{domain}::{op}"].append(Entry(first, first if last == _OPEN_ENDED else last, types))
    return section


def _variable(signature: Signature, name: str) -> str:
    """A kernel may constrain a parameter by its name."""
    if name in signature.allowed:
        return name
    return next((p.variable for p in (*signature.inputs, *signature.outputs) if p.name == name), name)


def _spell(type_: str) -> str:
    type_ = re.sub(r"\btensor\((\w+)\)", r"\1", re.sub(r", *", ", ", type_))
    return re.sub(r"\w+", lambda word: type_from_onnx_name(word[0]), type_)


def probed(oracle: Oracle, candidates: Section, newest_opsets: dict[str, int]) -> Section:
    """The candidates, less each type of which the runtime says that it has no kernel."""
    section: Section = {}
    for key, entries in candidates.items():
        domain, op = key.split("::")
        section[key] = [
            kept
            for entry in merged(entries)
            for signature in _versions(domain, op, entry.first, min(entry.last, newest_opsets[domain]))
            if (kept := _confirmed(oracle, signature, entry))
        ]
    return section


def _versions(domain: str, op: str, first: int, last: int) -> Iterator[Signature]:
    for opset in range(first, last + 1):
        if (signature := signatures.find_signature(domain, op, opset)) and signature.since == opset:
            yield signature


def _confirmed(oracle: Oracle, signature: Signature, entry: Entry) -> Entry | None:
    legal = {name: types & signature.allowed.get(name, types) for name, types in entry.constraints.items()}
    if not all(legal.values()):
        return None
    usual = {name: _most_usual(types) for name, types in (signature.allowed | legal).items()}

    def has_kernel(changes: dict[str, str]) -> bool:
        if any("sparse_tensor" in type_ for type_ in (usual | changes).values()):
            return True  # onnxlint gives no value such a type, so the answer is never needed
        model = samples.bare_node(signature, signature.since, usual | changes)
        return not _LACKS_KERNEL.search(oracle.load(model).load_error)

    # The usual type may be the very one that this build lacks.
    others = ({name: type_} for name, types in legal.items() for type_ in sorted(types))
    if (start := next(filter(has_kernel, chain([{}], others)), None)) is None:
        return None
    kept = {name: frozenset(t for t in types if has_kernel(start | {name: t})) for name, types in legal.items()}
    return Entry(signature.since, signature.since, kept)


def _most_usual(types: frozenset[str]) -> str:
    """The type that a reduced build is least likely to have left out."""
    return next((type_ for type_ in ("float32", "int64", "int32") if type_ in types), min(types))
