"""Hold the table of versions to real releases of ONNX Runtime: `python -m benchmarks.old_runtimes [1.MINOR ...]`.

Each release gets models at its row's limits and just past them, and what `--fix` makes of an IR version that is too
new. Then `--custom-ops` is tried with onnxruntime-extensions. pip installs them among the workloads, for Python 3.11.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import onnxlint
from benchmarks.published import FOLDER
from benchmarks.timing import print_head, print_row
from onnxlint.analysis.targets.versions import ORT_RELEASES, version_limits_of_target

# The first and the last release of each row.
RELEASES = sorted({*ORT_RELEASES, *(minor - 1 for minor in list(ORT_RELEASES)[1:])})
_LOAD = """import sys, onnxruntime
print(onnxruntime.__version__)
for path in sys.argv[1:]:
    try:
        onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        print("loads")
    except Exception:
        print("refused")"""


def installed(name: str, *requirements: str) -> Path:
    if not (folder := FOLDER / "runtimes" / name).exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder]
        subprocess.run([*pip, *requirements], check=True)
    return folder


def stamped(ir_version: int, opset: int, ml_opset: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""<ir_version: {ir_version}, opset_import: ["": {opset}, "ai.onnx.ml": {ml_opset}]>
        g (float[1, 2] x) => (float[1, 2] y) {{ h = Relu(x) y = ai.onnx.ml.Binarizer(h) }}""")


def disagreements(release: str) -> tuple[str, list[str]]:
    """The exact version, and the models that it loads and onnxlint refuses, or the other way round."""
    target = f"ort-cpu@{release}"
    ceiling = version_limits_of_target(target)
    ir_version, opset, ml_opset = ceiling.ir_version, ceiling.opsets[""], ceiling.opsets["ai.onnx.ml"]
    models = {
        "at the limits": stamped(ir_version, opset, ml_opset),
        "the next IR version": stamped(ir_version + 1, opset, ml_opset),
        "the next opset": stamped(ir_version, opset + 1, ml_opset),
        "the next ai.onnx.ml opset": stamped(ir_version, opset, ml_opset + 1),
        "a lowered IR version": onnxlint.fix(stamped(ir_version + 1, opset, ml_opset), target=[target]).model,
    }
    runtime = installed(release, f"onnxruntime=={release}.*", "numpy<2")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.onnx") for number in range(len(models))]
        for path, model in zip(paths, models.values(), strict=True):
            onnx.save(model, path)
        environment = {**os.environ, "PYTHONPATH": str(runtime), "ORT_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", _LOAD, *paths]
        version, *answers = subprocess.check_output(command, env=environment, text=True).split()
    verdicts = ["loads" if onnxlint.check(model, target=[target]).ok else "refused" for model in models.values()]
    wanted = ["loads", "refused", "refused", "refused", "loads"]
    return version, [name for name, *all_ in zip(models, answers, verdicts, wanted, strict=True) if len(set(all_)) > 1]


def has_custom_ops_right() -> bool:
    """With the library, a model with its op is run, and a fault behind that op is found."""
    folder = installed("extensions", "onnxruntime-extensions") / "onnxruntime_extensions"
    library = [str(next(path for path in folder.glob("_extensions_pydll*") if path.suffix in (".so", ".pyd")))]
    head = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.contrib": 1]> g (float[n, 4] x) => (float[n, 4] y)'
    split = "below, above = ai.onnx.contrib.NegPos(x)"
    sound = onnx.parser.parse_model(f"{head} {{ {split} y = Sub(above, below) }}")
    baked = onnx.parser.parse_model(f"{head} <int64[2] t = {{1, 4}}> {{ {split} y = Reshape(above, t) }}")
    rows = {
        "sound, without the library": (sound, [], (["missing-kernel"], "skipped")),
        "sound": (sound, library, ([], "passed")),
        "with a baked size": (baked, library, (["baked-size"], "failed")),
    }
    print_head("onnxruntime-extensions", "Model", "Findings", "The `run` check")
    is_right = True
    for name, (model, libraries, wanted) in rows.items():
        result = onnxlint.check(model, measure=True, runtime=True, custom_ops=libraries)
        rules = [finding.rule for finding in result.findings]
        status = next(check["status"] for check in result.checks if check["name"] == "run")
        print_row(name, ", ".join(rules), status)
        is_right &= (rules, status) == wanted
    return is_right


def main(releases: list[str]) -> int:
    print_head("Releases of ONNX Runtime", "Release", "Disagrees on")
    holds = True
    for release in releases or [f"1.{minor}" for minor in RELEASES]:
        version, wrong = disagreements(release)
        print_row(version, ", ".join(wrong) or "nothing")
        holds &= not wrong
    return int(not (has_custom_ops_right() and holds))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
