"""A real runtime in a process of its own, since some models crash it."""

import base64
import contextlib
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from onnxlint.analysis.targets.decisions import NodePlacement

_MEASURES = ("Shape", "Size")
# What the runtime adds by itself to move values between providers.
_COPIES = ("MemcpyFromHost", "MemcpyToHost")


class Answer(NamedTuple):
    nodes: tuple[tuple[str, str, bool], ...] = ()  # name, op, and whether the target's own provider took it
    load_error: str = ""
    run_error: str = ""
    crashed: bool = False

    @property
    def is_interface_refused(self) -> bool:
        """The web's runtime has made the session, and JavaScript has no array for an input or output."""
        return self.load_error.startswith("Error: unsupported data type")


class Oracle:
    """`folder` holds the launchers that `setup.sh` writes. The CPU is that of the installed ONNX Runtime."""

    def __init__(self, target: str, folder: Path | None = None) -> None:
        self.target = target
        if target == "ort-cpu":
            self._command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), "CPUExecutionProvider"]
        elif folder and (folder / target).exists():
            self._command = [str(folder.resolve() / target)]
        else:
            raise SystemExit(f"{target} needs --oracles FOLDER, made by scripts/targets/setup.sh")
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> "Oracle":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()

    def describe(self) -> dict[str, Any]:
        """The runtime's version, and its operators and kernels if it can list them."""
        if (description := self._ask({})) is None:
            raise SystemExit(f"{self.target} did not start; run `{' '.join(self._command)}` to see why")
        return description

    def load(self, model: onnx.ModelProto, *, run: bool = False, optimize: bool = False) -> Answer:
        """To be run, a model needs a default for each input."""
        answer = self._ask({"model": _encoded(model), "run": run, "optimize": optimize})
        if answer is None:
            return Answer(crashed=True)
        nodes = tuple(tuple(node) for node in answer.pop("nodes", ()) if node[1] not in _COPIES)
        return Answer(nodes, **answer)

    def placement_of(self, model: onnx.ModelProto, answer: Answer) -> NodePlacement:
        """What became of a model of one node. That node may have been replaced by its function body."""
        if answer.load_error:
            return NodePlacement.REFUSED_AT_LOAD
        if answer.run_error:
            return NodePlacement.REFUSED_AT_RUN
        if all(is_taken for _, _, is_taken in answer.nodes):
            return NodePlacement.NATIVE
        taken = Counter(op for _, op, is_taken in answer.nodes if is_taken)
        if not taken:
            return NodePlacement.FALLBACK
        # The nodes of a body have no names, so count them. A copy of the data is among those that are not taken.
        placed = onnx.load_from_string(base64.b64decode(self._ask({"place": _encoded(model)})["model"]))
        return NodePlacement.NATIVE if Counter(_ops_on_data(placed.graph, set())) <= taken else NodePlacement.FALLBACK

    def _ask(self, request: dict[str, Any]) -> dict[str, Any] | None:
        if self._process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen(self._command, text=True, **pipes)
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
            if line := self._process.stdout.readline():
                return json.loads(line)
        self.close()
        return None


def _encoded(model: onnx.ModelProto) -> str:
    return base64.b64encode(model.SerializeToString()).decode()


def _ops_on_data(graph: onnx.GraphProto, data: set[str]) -> Iterator[str]:
    """The op of each node that works on more than sizes and constants. `data` gathers the names of such values."""
    later_inputs = (value for value in graph.input[1:] if value.type.tensor_type.elem_type != onnx.TensorProto.INT64)
    data.update(value.name for value in (*graph.input[:1], *later_inputs))  # the others are axes and shapes
    for node in graph.node:
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            yield from _ops_on_data(attribute.g, data)
        if node.op_type not in _MEASURES and not data.isdisjoint(node.input):
            data.update(filter(None, node.output))
            yield node.op_type
