"""onnxlint against the ONNX checker and an ONNX Runtime load, as whole processes and without imports."""

import subprocess
from pathlib import Path

from benchmarks.timing import ONNXLINT, PROGRAMS, Timing, alternate, build, print_head, print_row, python

_CHECK = "import onnx; run = lambda path: onnx.checker.check_model(path, full_check=True)"
_LOAD = """import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
run = lambda path: ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])"""
_LINT = "import onnxlint; run = onnxlint.check"
_EACH = "\nimport sys\nfor path in sys.argv[1:]: run(path)"
_TIMED = """
import statistics, sys, timeit
print(statistics.median(timeit.repeat(lambda: run(sys.argv[1]), "import gc; gc.collect()", number=1, repeat=3)))"""
_RESAVE = """import os, sys, onnx
onnx.save(onnx.load(sys.argv[1]), sys.argv[2])
os.fsync(os.open(sys.argv[2], os.O_RDONLY))"""
_OTHER_TOOLS = {"onnx-doctor": ["check"], "polygraphy": ["check", "lint"]}

# The call that builds each, its most time against the faster rival, and its most memory in MiB.
SINGLE_MODELS = {
    "MiniLM, 90 MB": ("from_hub('minilm.onnx')", 0.4, 50),
    "1 GiB of initializers": ("cached('initializers.onnx', weights)", 0.08, 80),
    "1 GiB of Constant nodes": ("cached('constants.onnx', lambda: weights(as_nodes=True))", 0.08, 80),
    "100,000 nodes": ("cached('nodes-100000.onnx', lambda: many_nodes(100_000))", 1.0, 300),
}


def _judge(name: str, own: Timing, rivals: dict[str, Timing], most_ratio: float, most_memory: float) -> bool:
    ratio = own.seconds / min(timing.seconds for timing in rivals.values())
    holds = ratio <= most_ratio and own.mebibytes <= most_memory
    against = "; ".join(f"{rival}: {timing}" for rival, timing in rivals.items())
    target = f"{most_ratio}, {most_memory:.0f} MiB{'' if holds else ' (MISSED)'}"
    print_row(name, own, against, f"{ratio:.3f}", target)
    return holds


def whole_processes(repeats: int) -> bool:
    print_head("Whole processes", "Workload", "onnxlint", "Against", "Ratio", "Target")
    results = []

    def measure(name: str, arguments: list, rivals: dict, ratio: float, memory: float, turns: int = repeats) -> None:
        timings = alternate({name: [*ONNXLINT, *arguments], **rivals}, turns)
        results.append(_judge(name, timings.pop(name), timings, ratio, memory))

    for name, (call, ratio, memory) in SINGLE_MODELS.items():
        path = build(call)
        rivals = {"checker": python(_CHECK + _EACH, path), "ONNX Runtime": python(_LOAD + _EACH, path)}
        measure(name, [path], rivals, ratio, memory)

    tiny = {"tiny weights": [*ONNXLINT, build("external(128)")]}
    measure("10 GiB of external data", [build("external(WIDTH)")], tiny, 1.2, 80, 3 * repeats)

    folder, few = build("many_models(500)"), build("many_models(50)")
    flat = 1.25 * alternate({"few": [*ONNXLINT, few]}, 1)["few"].mebibytes
    loop = {"ONNX Runtime": python(_LOAD + _EACH, *sorted(folder.iterdir()))}
    measure("500 models of 1,000 nodes", [folder], loop, 1.0, flat, min(repeats, 3))

    faulty = build("cached('faulty.onnx', lambda: weights(faults=3))")
    result = faulty.with_name("result.onnx")
    resave = {"load, save, fsync": python(_RESAVE, faulty, result)}
    measure("Fix of 3 faults in 1 GiB", ["--fix-to", result, faulty], resave, 1.0, 300)
    result.unlink()
    return all(results)


def without_imports() -> None:
    print_head("In one process, without imports", "Workload", "onnxlint", "Checker", "ONNX Runtime")
    for name, (call, _, _) in SINGLE_MODELS.items():
        path = build(call)
        outputs = [subprocess.check_output(python(code + _TIMED, path), text=True) for code in (_LINT, _CHECK, _LOAD)]
        print_row(name, *(f"{float(output):.3f} s" for output in outputs))


def other_tools(repeats: int) -> None:
    installed: dict[str, list[str | Path]] = {
        name: [PROGRAMS / name, *arguments] for name, arguments in _OTHER_TOOLS.items() if (PROGRAMS / name).exists()
    }
    if installed:
        print_head("Other linters", "Workload", "onnxlint", *installed)
        for name in list(SINGLE_MODELS)[:2]:
            path = build(SINGLE_MODELS[name][0])
            commands = {tool: [*command, path] for tool, command in {"onnxlint": ONNXLINT, **installed}.items()}
            print_row(name, *alternate(commands, min(repeats, 3), (0, 1)).values())
