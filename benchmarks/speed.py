"""onnxlint against the ONNX checker and an ONNX Runtime load, as whole processes and without imports."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks.timing import (
    ONNXLINT,
    PROGRAMS,
    Command,
    Method,
    Timing,
    alternate,
    build,
    print_head,
    print_row,
    python,
)

_CHECK = "import onnx; run = lambda path: onnx.checker.check_model(path, full_check=True)"
_LOAD = """import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
run = lambda path: ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])"""
_LINT = "import onnxlint; run = onnxlint.check"
_EACH = "\nimport sys\nfor path in sys.argv[1:]: run(path)"
LOAD_EACH = _LOAD + _EACH
_TIMED = """
import statistics, sys, timeit
print(statistics.median(timeit.repeat(lambda: run(sys.argv[1]), "import gc; gc.collect()", number=1, repeat=3)))"""
_RESAVE = """import os, sys, onnx
onnx.save(onnx.load(sys.argv[1]), sys.argv[2])
os.fsync(os.open(sys.argv[2], os.O_RDONLY))"""
_OTHER_TOOLS = {"onnx-doctor": ["check"], "polygraphy": ["check", "lint"]}

# The call that builds each, its most time against the faster rival, and its most memory in MiB.
SINGLE_MODELS = {
    "MiniLM, 90 MB": ("from_hub('minilm.onnx')", 0.3, 50),
    "1 GiB of initializers": ("cached('initializers.onnx', weights)", 0.08, 80),
    "1 GiB of Constant nodes": ("cached('constants.onnx', lambda: weights(as_nodes=True))", 0.08, 80),
}
_ANNOTATED = "cached('exported-100000.onnx', lambda: exported(100_000))"
_FAULTY = "cached('exported-100000-faulty.onnx', lambda: exported(100_000, 3))"
_CHAIN = "cached('blocks-100000.onnx', lambda: blocks(100_000))"
_FAULTY_CHAIN = "cached('blocks-100000-faulty.onnx', lambda: blocks(100_000, 3))"
_FAULTY_HALVES = "cached('blocks-100000-float16.onnx', lambda: blocks(100_000, 3, np.float16))"
_PLAIN = "cached('nodes-100000.onnx', lambda: many_nodes(100_000))"
_COLUMNS = ("Workload", "onnxlint", "Against", "Ratio", "At most")


def _judge(name: str, own: Timing, rivals: dict[str, Timing], most_ratio: float, most_memory: float) -> bool:
    ratio = own.seconds / min(timing.seconds for timing in rivals.values())
    holds = ratio <= most_ratio and own.mebibytes <= most_memory
    against = "; ".join(f"{rival}: {timing}" for rival, timing in rivals.items())
    target = f"{most_ratio}, {most_memory:.0f} MiB{'' if holds else ' (MISSED)'}"
    print_row(name, own, against, f"{ratio:.3f}", target)
    return holds


def _rivals(path: Path) -> dict[str, Command]:
    return {"checker": python(_CHECK + _EACH, path), "ONNX Runtime": python(LOAD_EACH, path)}


def _measure(
    name: str, arguments: Command, rivals: dict[str, Command], limits: tuple[float, float], method: Method
) -> bool:
    timings = alternate({name: [*ONNXLINT, *arguments], **rivals}, method)
    return _judge(name, timings.pop(name), timings, *limits)


def _dynamo_export() -> Path | None:
    path = build("FOLDER / 'dynamo.onnx'")
    if not path.exists() and all(map(find_spec, ("torch", "transformers", "onnxscript"))):
        subprocess.run([sys.executable, Path(__file__).with_name("dynamo.py"), path], check=True, stdout=sys.stderr)
    return path if path.exists() else None


def graphs(method: Method) -> bool:
    """The rivals get the clean graph, since they stop at the first fault."""
    print_head("Graphs as exporters write them", *_COLUMNS)
    clean, faulty, plain = map(build, (_ANNOTATED, _FAULTY, _PLAIN))
    checker, runtime = ({name: command} for name, command in _rivals(clean).items())
    result, longer = faulty.with_name("result.onnx"), method._replace(seconds=5 * method.seconds)
    minilm, *limits = SINGLE_MODELS["MiniLM, 90 MB"]
    results = [
        _measure("100,000 nodes, every value annotated", [clean], checker, (0.8, 400), longer),
        _measure("The same with 3 faults", ["--exit-zero", faulty], checker, (1.5, 400), longer),
        _measure("Fix of those 3 faults, verified", ["--fix-to", result, faulty], runtime, (2, 700), longer),
        _measure("100,000 nodes, no annotations", [plain], {"checker": _rivals(plain)["checker"]}, (0.7, 300), method),
        _measure("MiniLM, 90 MB", [path := build(minilm)], _rivals(path), tuple(limits), method.patient(2)),
    ]
    name = "Llama of 32 layers, by the dynamo exporter"
    if export := _dynamo_export():
        results.append(_measure(name, [export], _rivals(export), (0.5, 50), method.patient(3)))
    else:
        print_row(name, "not run: it needs torch, transformers and onnxscript", "", "", "")
    return all(results)


def chains(method: Method) -> bool:
    """ONNX Runtime would take many minutes over the float16 chain, so its rival loads the float32 one."""
    print_head("A faulty chain of 100,000 annotated nodes", *_COLUMNS)
    clean, faulty, halves = map(build, (_CHAIN, _FAULTY_CHAIN, _FAULTY_HALVES))
    checker, runtime = ({name: command} for name, command in _rivals(clean).items())
    fix, longer = ["--fix-to", faulty.with_name("result.onnx")], method._replace(seconds=5 * method.seconds)
    results = [
        _measure("Check", ["--exit-zero", faulty], checker, (1.2, 400), longer),
        _measure("Fix, verified", [*fix, faulty], runtime, (2, 700), longer),
        _measure("Fix in float16", [*fix, halves], runtime, (15, 1500), method),
    ]
    return all(results)


def large_groups(method: Method) -> bool:
    print_head("A target that has trouble with a whole model", *_COLUMNS)
    path = build("cached('float64-2000.onnx', lambda: exported(2000, 0, np.float64))")
    arguments, plain = ["--exit-zero", "--target=ort-webgpu", path], {"plain check": [*ONNXLINT, path]}
    return _measure("2,000 float64 nodes, `--target ort-webgpu`", arguments, plain, (1.25, 50), method.patient(2))


def weights(method: Method) -> bool:
    print_head("Large weights and many files", *_COLUMNS)
    results = []
    for name, (call, ratio, memory) in list(SINGLE_MODELS.items())[1:]:
        results.append(_measure(name, [path := build(call)], _rivals(path), (ratio, memory), method))

    tiny = {"tiny weights": [*ONNXLINT, build("external(128)")]}
    results.append(_measure("10 GiB of external data", [build("external(WIDTH)")], tiny, (1.2, 80), method.patient(3)))

    folder, few = build("many_models(500)"), build("many_models(50)")
    flat = 1.25 * alternate({"few": [*ONNXLINT, few]}, Method(1))["few"].mebibytes
    loop = {"ONNX Runtime": python(LOAD_EACH, *sorted(folder.iterdir()))}
    results.append(_measure("500 models of 1,000 nodes", [folder], loop, (1.0, flat), method))

    faulty = build("cached('faulty.onnx', lambda: weights(faults=3))")
    result = faulty.with_name("result.onnx")
    resave = {"load, save, fsync": python(_RESAVE, faulty, result)}
    results.append(_measure("Fix of 3 faults in 1 GiB", ["--fix-to", result, faulty], resave, (1.0, 300), method))
    result.unlink()
    return all(results)


def without_imports() -> None:
    print_head("In one process, without imports", "Workload", "onnxlint", "Checker")
    calls = {name: call for name, (call, _, _) in SINGLE_MODELS.items()}
    calls |= {"100,000 nodes, every value annotated": _ANNOTATED, "100,000 nodes, no annotations": _PLAIN}
    for name, call in calls.items():
        path = build(call)
        outputs = [subprocess.check_output(python(code + _TIMED, path), text=True) for code in (_LINT, _CHECK)]
        print_row(name, *(f"{float(output):.3f} s" for output in outputs))


def other_tools(method: Method) -> None:
    installed: dict[str, Command] = {
        name: [PROGRAMS / name, *arguments] for name, arguments in _OTHER_TOOLS.items() if (PROGRAMS / name).exists()
    }
    if installed:
        print_head("Other linters", "Workload", "onnxlint", *installed)
        for name in list(SINGLE_MODELS)[:2]:
            path = build(SINGLE_MODELS[name][0])
            commands = {tool: [*command, path] for tool, command in {"onnxlint": ONNXLINT, **installed}.items()}
            print_row(name, *alternate(commands, method, (0, 1)).values())
