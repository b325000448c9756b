"""The hook `onnxlint-review`, on real commits to a repository with a source and two variants."""

import numpy as np
import onnx
import pytest

from tests.cli.test_hooks import committed, use_hook  # noqa: F401 (a fixture)
from tests.programs import commit, git, use_lfs
from tests.runtime.support import with_weights
from tests.samples import write_text
from tests.support import ROOT, write

VARIANTS = {
    "m.onnx": "e = Gather(table, ids) h = MatMul(e, w) y = Tanh(h)",
    "m_fp16.onnx": "e = Gather(table, ids) h = MatMul(e, w) t = Tanh(h) y = Cast<to = 1>(t)",
    "m_int8.onnx": """e = Gather(table, ids) q, s, z = DynamicQuantizeLinear(e) i = MatMulInteger(q, w, z)
        f = Cast<to = 1>(i) both = Mul(s, step) h = Mul(f, both) y = Tanh(h)""",
}


def export(name, checkpoint=0, opset=18, edits=(), columns=8):
    random = np.random.default_rng(checkpoint)
    table, w = random.standard_normal((32, 8), np.float32), random.standard_normal((8, 8), np.float32) / 3
    weights = {"table": table[:, :columns], "w": w}
    if "fp16" in name:
        weights = {key: array.astype(np.float16) for key, array in weights.items()}
    elif "int8" in name:
        step = np.abs(w).max() / np.float32(63)
        weights |= {"w": np.round(w / step).astype(np.int8), "step": np.array(step)}
    text = f"g (int64[batch, 4] ids) => (float[batch, 4, 8] y) {{ {VARIANTS.get(name, VARIANTS['m.onnx'])} }}"
    for old, new in dict(edits).items():
        text = text.replace(old, new)
    return write(name, with_weights(text, opset, **weights))


def export_all(**options):
    for name in VARIANTS:
        export(name, **options)


def rename_nodes():
    proto = onnx.load("m.onnx")
    for index, node in enumerate(proto.graph.node):
        node.name = f"/renamed/{index}"
    write("m.onnx", proto)


STOPPED = {
    "a retyped input": (lambda: export_all(edits={"int64": "int32"}), ["interface-changed", "was int64[batch, 4], and is now int32[batch, 4]"]),
    "a renamed output": (lambda: export_all(edits={" y": " out"}), ["interface-changed", "`y` is renamed to `out`"]),
    "a fixed axis": (lambda: export_all(edits={"batch": "1"}), ["interface-changed", "was int64[batch, 4], and is now int64[1, 4]"]),
    "a required input": (lambda: export_all(edits={"ids) =>": "ids, float t) =>"}), ["interface-changed", "`t` is new and has no default"]),
    "a higher opset": (lambda: export("m.onnx", opset=23), ["opset-raised", "from 18 to 23"]),
    "fp16 from another checkpoint": (lambda: export("m_fp16.onnx", 1), ["reference-mismatch", "measured m_fp16.onnx"]),
    "int8 from another checkpoint": (lambda: export("m_int8.onnx", 1), ["reference-mismatch", "measured m_int8.onnx"]),
    "forgotten variants": (lambda: export("m.onnx", 1), ["reference-mismatch", "--> m_fp16.onnx", "--> m_int8.onnx"]),
    "a misspelt key alone": (lambda: write_text(".onnxlint.yaml", "refrence: m.onnx"), ["unknown key `refrence`"]),
    "a renamed source": (lambda: git("mv", "m.onnx", "n.onnx"), ["m.onnx, does not exist"]),
    "a shape fault": (lambda: export("m.onnx", columns=7), ["missing-kernel", "refuses a shape"]),
    "a shape fault in fp16": (lambda: export("m_fp16.onnx", columns=7), ["missing-kernel", "refuses a shape"]),
}  # fmt: skip
PASSED = {
    "a new model": lambda: export("other.onnx", 2),
    "retraining, with fresh variants": lambda: export_all(checkpoint=1),
    "another tool's settings": lambda: write_text("pyproject.toml", "[tool.other]"),
    "renamed nodes": rename_nodes,
    "a renamed and an opened axis": lambda: export_all(checkpoint=1, edits={"batch, 4": "n, length"}),
}


@pytest.fixture
def runner():
    return "pre-commit"


@pytest.fixture(params=["git", "lfs"])
def gate(request, use_hook):  # noqa: F811
    """The README's config. The models come in the repository's first commit."""
    use_hook("onnxlint-review")
    git("update-ref", "-d", "HEAD")
    if request.param == "lfs":
        use_lfs()
    write_text(".onnxlint.yaml", (ROOT / "README.md").read_text("utf-8").split("# .onnxlint.yaml")[1].split("```")[0])
    export_all()
    first = commit(".")
    assert first.returncode == 0 and "Passed" in first.stdout, first.stdout
    assert committed() >= set(VARIANTS)


def test_bad_changes_are_stopped_and_good_ones_pass(gate):
    for name, (change, phrases) in STOPPED.items():
        change()
        done = commit(".")
        said = " ".join(done.stdout.split())
        assert done.returncode == 1 and [each for each in phrases if each not in said] == [], f"{name}: {done.stdout}"
        git("reset", "--hard", "--quiet")
    for name, change in PASSED.items():
        change()
        done = commit(".")
        assert done.returncode == 0 and "Passed" in done.stdout, f"{name}: {done.stdout}"
