"""A source with its variants, and the review gate as a hook runs it."""

import os
import shlex
from unittest import mock

import numpy as np

from tests.programs import git
from tests.runtime.support import with_weights
from tests.support import onnxlint_cli, onnxlint_json, write

GATE = ("--measure", "--runtime", "--against", "HEAD", "--changed")
BODIES = {
    "": "e = Gather(table, ids) h = MatMul(e, w) y = Tanh(h)",
    "fp16": "e = Gather(table, ids) h = MatMul(e, w) t = Tanh(h) y = Cast<to = 1>(t)",
    "int8": """e = Gather(table, ids) q, s, z = DynamicQuantizeLinear(e) i = MatMulInteger(q, w, z)
        f = Cast<to = 1>(i) both = Mul(s, step) h = Mul(f, both) y = Tanh(h)""",
}
NAMES = ("m.onnx", "m_fp16.onnx", "m_int8.onnx")


def export(name, checkpoint=0, opset=18, edits=(), columns=8, nudge=0.0, kind=None):
    """Write the model that a name stands for. `nudge` trains its checkpoint on a little."""
    kind = next((each for each in ("fp16", "int8") if each in name), "") if kind is None else kind
    random = np.random.default_rng(checkpoint)
    table, w = random.standard_normal((32, 8), np.float32), random.standard_normal((8, 8), np.float32) / 3
    w += np.float32(nudge) * random.standard_normal((8, 8), np.float32)
    weights = {"table": table[:, :columns], "w": w}
    if kind == "fp16":
        weights = {key: array.astype(np.float16) for key, array in weights.items()}
    elif kind == "int8":
        step = np.abs(w).max() / np.float32(63)
        weights |= {"w": np.round(w / step).astype(np.int8), "step": np.array(step)}
    text = f"g (int64[batch, 4] ids) => (float[batch, 4, 8] y) {{ {BODIES[kind]} }}"
    for old, new in dict(edits).items():
        text = text.replace(old, new)
    return write(name, with_weights(text, opset, **weights))


def export_all(folder="", **options):
    for name in NAMES:
        export(folder + name, **options)


def committed():
    """Commit everything, past any hook, and return the commit."""
    git("add", "--all")
    git("commit", "--no-verify", "--allow-empty", "-m", "Change")
    return git("rev-parse", "HEAD").stdout.strip()


def as_hook(*arguments, **variables):
    with mock.patch.dict(os.environ, PRE_COMMIT="1", **variables):
        return onnxlint_cli(*GATE, *arguments)


def staged(*paths, **variables):
    """Stage these paths, or else everything. Returns the rules of each model that the hook then checks."""
    git("add", "--all", *paths)
    return rules_of(as_hook("--output-format=json", **variables))


def changed(*arguments):
    return rules_of(onnxlint_json(*GATE, *arguments))


def rules_of(outcome):
    assert outcome.out, outcome.err
    return {
        file["path"].replace(os.sep, "/"): file["error"] or [finding["rule"] for finding in file["findings"]]
        for file in outcome.files
    }


def accept(outcome):
    """Run the command with which a report ends."""
    words = shlex.split(outcome.out.splitlines()[-1])
    return onnxlint_cli(*words[next(n for n, word in enumerate(words) if word.startswith("--")) :])
