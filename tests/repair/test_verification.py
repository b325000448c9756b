"""Nothing is written unverified, and no model can hang or crash the verification."""

from functools import partial

import numpy as np
import onnx
import pytest

import onnxlint
from onnxlint.model import arrays
from onnxlint.repair import attempt, rounds, verify
from onnxlint.runtime import checks
from tests.support import CLEAN, FAULTY, model, onnxlint_cli, onnxlint_json, run, write

UPCAST = "w = Cast<to = 1>(x)  t = Mul(w, s)  y = Cast<to = 10>(t)"


@pytest.fixture
def spoil(monkeypatch):
    """Make the repair store a wrong number for the constant `s`."""
    convert = arrays.convert_tensor

    def wrongly(source, tensor, target):
        converted = convert(source, tensor, target)
        if (tensor.name, target) == ("s", "float16"):
            converted.raw_data = np.float16(7).tobytes()
        return converted

    monkeypatch.setattr(arrays, "convert_tensor", wrongly)


def test_a_wrong_repair_is_rejected_and_the_file_left_as_it_was(spoil):
    path = write("m.onnx", f"g (float16[4] x) => (float16[4] y) <float s = {{0.5}}> {{ {UPCAST} }}")
    before = path.read_bytes()
    outcome = onnxlint_cli("--fix", path)
    assert (outcome.status, path.read_bytes()) == (1, before)
    assert "fix dropped: outputs differ by up to" in outcome.out


def test_a_graph_of_too_many_halves_to_load_is_fixed_and_still_compared(monkeypatch):
    monkeypatch.setattr(verify, "MOST_OPTIMIZED_NODES", 1)
    result = onnxlint.fix(model("g (float16[2] x) => (float16[2] y) <double s = {0.5}> { t = Tanh(x)  y = Mul(t, s) }"))
    assert result.ok and "outputs" in result.verified and "onnxruntime" not in result.verified
    assert run(result.model, x=[0, 20])[0].tolist() == [0, 0.5]


def test_the_other_fixes_still_apply(spoil):
    text = f"""g (float16[4] x) => (float16[4] y, float16[4] z) <float s = {{0.5}}, float k = {{0.25}}> {{
        {UPCAST}  v = Cast<to = 1>(x)  u = Mul(v, k)  z = Cast<to = 10>(u) }}"""
    (file,) = onnxlint_json("--fix", write("m.onnx", text)).files
    assert [(f["origin"], f["fixed"], bool(f["fix_dropped"])) for f in file["findings"]] == [
        ("s", False, True),
        ("k", True, False),
    ]
    assert [finding.origin for finding in onnxlint.check("m.onnx").findings] == ["s"]


def test_a_wrong_safe_fix_does_not_hide_behind_an_unsafe_one(spoil):
    text = f"""g (float16[4] x, int32[4] i) => (float16[4] y, bool[4] z) <float s = {{0.5}}, float c = {{0.5}}> {{
        {UPCAST}  k = CastLike(c, i)  z = Less(i, k) }}"""
    result = onnxlint.fix(model(text), unsafe=True)
    assert [(finding.origin, finding.fixed) for finding in result.findings] == [("s", False), ("c", True)]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda graph: graph.node[0].input.append("x"), "it leads to invalid-graph"),
        (lambda graph: graph.node[0].attribute.add(name="__typeless"), "onnx.checker objects"),
        (lambda graph: setattr(graph.input[0].type.tensor_type.shape.dim[0], "dim_value", 9), "inputs or outputs"),
    ],
)
def test_each_check_rejects_its_kind_of_damage(monkeypatch, damage, reason):
    emit = rounds.build_edited_proto

    def damaged(*arguments):
        proto = emit(*arguments)
        damage(proto.graph)
        return proto

    monkeypatch.setattr(rounds, "build_edited_proto", damaged)
    result = onnxlint.fix(model(FAULTY))
    assert not result.changed and reason in str(result)


def test_a_fix_that_loses_a_kernel_is_dropped():
    text = "g (bfloat16[4] x) => (bfloat16[4] y) <float s = {0.5}> { w = Cast<to = 1>(x) t = Mod<fmod = 1>(w, s) y = Cast<to = 16>(t) }"
    result = onnxlint.fix(model(text), unsafe=True)
    assert not result.changed and "NOT_IMPLEMENTED" in str(result)


def test_a_fault_that_the_runtime_finds_behind_the_fix_stops_it():
    result = onnxlint.fix(
        model("g (float[2] x, float[3] z) => (float[2] y) <double c = {2}> { t = Mul(x, c) y = Add(t, z) }")
    )
    assert not result.changed and "Incompatible dimensions" in str(result)


@pytest.mark.parametrize(
    "source",
    [
        model("g (float[2] x) => (float[2] y) <double c = {2}> { t = Mul(x, c) y = custom.Op(t) }"),
        model(FAULTY, 99),
        model("g (double[1, 1, 1] d, float16[1, 1, 1] h) => (double[1, 1, 1] y) { y = Conv(d, h) }"),
    ],
    ids=["a custom op", "too new an opset", "a missing kernel"],
)
def test_what_the_runtime_cannot_judge_is_reported_as_not_verified(source):
    (file,) = onnxlint_json("--fix", write("m.onnx", source)).files
    assert file["changed"] and "onnxruntime" not in file["verified"]
    assert any(reason.startswith("onnxruntime: ") for reason in file["not_verified"])


def test_the_output_names_the_checks_and_the_largest_difference():
    path = write("m.onnx", f"g (float16[4] x) => (float16[4] y) <float s = {{0.5}}> {{ {UPCAST} }}")
    assert (
        "verified: lint, onnx.checker, onnxruntime, outputs; largest output difference 0\n"
        in onnxlint_cli("--fix", path).out
    )


def test_overflow_that_the_runtime_hides_is_caught():
    text = """g (float16[4] x) => (float[4] y) <float s = {0.5}, float big = {60000}> {
        w = Cast<to = 1>(x)  t = Mul(w, s)  u = Mul(t, big)  y = Mul(u, big) }"""
    result = onnxlint.fix(model(text), unsafe=True)
    assert not result.changed and "NaN or infinity" in str(result)


@pytest.mark.parametrize(
    "trouble",
    [
        """z = Loop("", go, x) <body = b (int64 i, bool c, float16[4] a) => (bool more, float16[4] r) {
            more = Identity(c)  r = Neg(a) }>""",
        "all = ConstantOfShape<value = float16[1] {1}>(huge)  top = ReduceMax<keepdims = 0>(all)  z = Add(x, top)",
    ],
    ids=["an endless Loop", "a huge ConstantOfShape"],
)
def test_a_model_that_never_finishes_is_compared_where_it_changed(monkeypatch, trouble):
    monkeypatch.setattr(attempt, "RepairComparer", partial(attempt.RepairComparer, seconds=2.0))
    text = f"""g (float16[4] x) => (float16[4] y, float16[4] z)
        <float s = {{0.5}}, bool go = {{1}}, int64[2] huge = {{100000, 100000}}> {{ {UPCAST}  {trouble} }}"""
    result = onnxlint.fix(model(text))
    assert result.ok and result.verified == ("lint", "onnx.checker", "onnxruntime", "region-outputs")


def test_a_module_in_the_checked_folder_is_not_imported_by_the_worker(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise SystemExit")
    checks.sandbox.stop()
    assert "onnxruntime" in onnxlint.fix(model(FAULTY)).verified
    assert isinstance(onnxlint.fix(model(FAULTY)).model, onnx.ModelProto)


BROKEN_RUNTIMES = {
    "cannot be imported": ("raise ImportError('libonnxruntime is missing')", "libonnxruntime is missing"),
    "crashes": ("import os\nos.abort()", "crashed"),
    "runs out of memory": (
        "class SessionOptions: add_session_config_entry = print\nclass GraphOptimizationLevel: ORT_DISABLE_ALL = 0\n"
        "def InferenceSession(*_, **__): raise MemoryError",
        "too much memory",
    ),
}


@pytest.fixture(params=BROKEN_RUNTIMES.values(), ids=BROKEN_RUNTIMES)
def broken_runtime(request, tmp_path, monkeypatch):
    """Gives the words that name the cause."""
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "onnxruntime.py").write_text(request.param[0])
    monkeypatch.syspath_prepend(tmp_path / "broken")
    checks.sandbox.stop()
    yield request.param[1]
    checks.sandbox.stop()


@pytest.mark.parametrize(("flag", "text"), [("--fix", FAULTY), ("--runtime", CLEAN)], ids=["fix", "runtime"])
def test_a_runtime_that_gives_no_answer_is_an_error_with_its_cause(broken_runtime, flag, text):
    path = write("m.onnx", text)
    before = path.read_bytes()
    outcome = onnxlint_json(flag, path)
    (file,) = outcome.files
    assert (outcome.status, path.read_bytes()) == (2, before)
    assert broken_runtime in file["error"]
    assert [f for f in file["findings"] if f["fixed"] or f["fix_dropped"] or f["rule"] == "missing-kernel"] == []


@pytest.mark.parametrize(
    "rest",
    [
        "y = LSTM<hidden_size = 1, layout = 1>(t, w, w)",
        "u = Identity(z)  y = Unsqueeze(t, axes)",
    ],
    ids=["a batch-first LSTM", "a complex tensor"],
)
def test_a_limit_of_the_runtimes_own_does_not_stop_a_fix(rest):
    other = "complex64[1]" if "(z)" in rest else "float[1]"
    source = model(f"""g (float[1, 1, 1] x, {other} z) => (float[1, 1, 1, 1] y)
        <double c = {{2}}, float[1, 4, 1] w = {{1, 1, 1, 1}}, int64[1] axes = {{0}}> {{ t = Mul(x, c)  {rest} }}""")
    result = onnxlint.fix(source)
    assert result.ok and "onnx.checker" in result.verified and "onnxruntime" not in result.verified


def test_a_model_that_did_not_load_is_compared_with_the_widest_repair(spoil):
    text = "g (float16[4] x) => (float16[4] y) <float s = {0.5}> { y = Mul(x, s) }"
    result = onnxlint.fix(model(text))
    assert result.ok and "outputs" in result.verified
    assert run(result.model, x=[2, 4, 6, 8])[0].tolist() == [1, 2, 3, 4]
