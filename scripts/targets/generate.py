"""Regenerate the targets' tables: `python -m scripts.targets.generate [--oracles FOLDER] [TARGET ...]`."""

import argparse
import os
from pathlib import Path
from typing import Any

from onnxlint.analysis.targets import registry, tables
from onnxlint.analysis.targets.kernels import KernelTable
from onnxlint.analysis.targets.ort import OnnxRuntimeTarget
from onnxlint.model.dtypes import CODES, set_type_proto
from onnxlint.ops import signatures
from scripts.targets import kernels, layout, samples, tensorrt
from scripts.targets.expansions import Expansions
from scripts.targets.oracle import Oracle

_FALLBACKS = {"ort-cuda": "ort-cpu", "ort-webgpu": "ort-cpu"}


def newest_opset(oracle: Oracle, domain: str) -> int:
    def loads(opset: int) -> bool:
        model = samples.bare_node(signatures.find_signature("", "Neg", 18), 18, {"T": "float32"})
        entry = model.opset_import.add(domain=domain) if domain else model.opset_import[0]
        entry.version = opset
        return not oracle.load(model).load_error

    return next(opset for opset in range(64, 0, -1) if loads(opset))


def refused_at_interface(oracle: Oracle, opset: int) -> list[str]:
    """The types that the runtime can load, but its API cannot hand over."""

    def is_refused(type_: str) -> bool:
        # No node reads the input, since none has kernels for every type.
        model = samples.bare_node(signatures.find_signature("", "Neg", opset), opset, {"T": "float32"})
        set_type_proto(model.graph.input.add(name="unread").type, type_)
        return oracle.load(model).is_interface_refused

    return list(filter(is_refused, CODES))


def runtime_table(oracle: Oracle) -> dict[str, Any]:
    description = oracle.describe()
    opsets = {domain: newest_opset(oracle, domain) for domain in kernels.DOMAINS}
    head = {
        "target": oracle.target,
        "version": description["version"],
        "fallback": _FALLBACKS.get(oracle.target),
        "newest_opsets": opsets,
        "refused_at_interface": refused_at_interface(oracle, opsets[""]),
    }
    if "kernels" in description:
        section = kernels.listed(description)
    else:
        with Oracle("ort-cpu") as cpu:
            section = kernels.probed(oracle, kernels.listed(cpu.describe()), opsets)
    draft = layout.packed(head, section, {})
    fallback = tables.read_table(head["fallback"]) if head["fallback"] else None
    providers = [KernelTable(table) for table in (draft, fallback) if table]
    expansions = Expansions(oracle, OnnxRuntimeTarget(draft, fallback), providers).of(list(section))
    return layout.packed(head, section, expansions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all")
    parser.add_argument("--oracles", type=Path, help="the folder that setup.sh filled")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(registry.NAMES):
        parser.error(f"unknown target: {', '.join(sorted(unknown))}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in (name for name in registry.NAMES if name in (arguments.targets or registry.NAMES)):
        if name == "tensorrt":
            table = tensorrt.table()
        else:
            with Oracle(name, arguments.oracles) as oracle:
                table = runtime_table(oracle)
        Path(tables.table_path(name)).write_text(layout.text(table), "utf-8", newline="\n")
        print(f"{name}: {table['version']}", flush=True)


if __name__ == "__main__":
    main()
