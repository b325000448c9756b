"""`--measure` on the command line: samples, settings and reports."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.evaluate.plan import sample_files
from onnxlint.report.formats import FORMATS
from tests.measure.models import BROKEN, LARGE, NOISE, NORM
from tests.samples import POINTER, write_text
from tests.support import CLEAN, onnxlint_cli, onnxlint_json, write


@pytest.fixture(autouse=True)
def _model():
    write("m.onnx", NORM.model())


def write_data_set(folder, name=""):
    os.makedirs(folder)
    Path(folder, "input_0.pb").write_bytes(onnx.numpy_helper.from_array(LARGE["x"], name).SerializeToString())


def test_a_plain_check_ends_by_saying_that_numbers_were_not_checked():
    outcome = onnxlint_cli("m.onnx")
    assert outcome.status == 0 and outcome.out.endswith("were not checked; `--measure` does that.\n")
    assert "--measure" not in onnxlint_cli(write("f.onnx", CLEAN)).out
    assert onnxlint_json("m.onnx").files[0]["measured"] is None


def test_generated_inputs_are_named():
    outcome = onnxlint_cli("--measure")
    assert outcome.status == 0 and "Run on generated inputs (x[8, 8])" in outcome.out


def test_every_sample_beside_the_model_is_used():
    np.savez("m.inputs.npz", x=NOISE)
    np.savez("m.inputs.loud.npz", **LARGE, unused=[1])
    np.savez("m2.inputs.npz", other=[1])
    [file] = onnxlint_json("--measure", "--fix").files
    measured = file["measured"]
    assert measured["inputs"] == ["m.inputs.loud.npz", "m.inputs.npz"] and not measured["generated"]
    assert measured["error_before"] == 1 and measured["error_after"] < 0.001 and "measured" in file["verified"]


def test_a_sample_stands_for_its_model():
    np.savez("m.inputs.loud.npz", **LARGE)
    assert [
        (file["path"], len(file["findings"])) for file in onnxlint_json("--measure", "m.inputs.loud.npz").files
    ] == [("m.onnx", 1)]


@pytest.mark.parametrize("path", ["s.npz", "s.npy", "sets/test_data_set_0", "named/test_data_set_0", "sets"])
def test_each_form_of_sample(path):
    np.savez("s.npz", **LARGE)
    np.save("s.npy", LARGE["x"].astype(np.float64))
    write_data_set("sets/test_data_set_0")
    write_data_set("named/test_data_set_0", "x")
    assert "warning[float16-overflow]" in onnxlint_cli("--inputs", path, "m.onnx").out


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda path: np.savez(path, z=NOISE), "lacks `x` (it holds `z`); the model wants `x` as float16[8, 8]"),
        (lambda path: np.savez(path, x=NOISE[0]), "has the shape [8]; the model wants `x` as float16[8, 8]"),
        (lambda path: np.savez(path, x=NOISE.astype(str)), "no plain number"),
        (lambda path: np.savez(path, x=np.array([Trap()])), "pickled objects"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "pickles are never loaded"),
        (lambda path: path.write_bytes(b"PK\x03\x04cut"), "is damaged"),
        (lambda path: path.write_text(POINTER), "Git LFS"),
    ],
)
def test_a_sample_that_does_not_fit_is_an_error(save, words):
    save(Path("m.inputs.npz"))
    outcome = onnxlint_cli("--measure", "--fix", "m.onnx")
    assert outcome.status == 2 and "m.inputs.npz" in outcome.out and words in outcome.out
    assert "no faults" not in outcome.out and not os.path.exists("unpickled")


@pytest.mark.parametrize(("ids", "status", "words"), [([0.5], 2, "no int64"), ([9], 1, "fails on the sample s.npz")])
def test_ids_of_another_type_are_bad_usage_and_those_that_fail_are_a_finding(ids, status, words):
    write("m.onnx", "g (int64[1] i) => (float16[1] y) <float16[2] t = {0, 0}> { e = Gather(t, i) y = Neg(e) }")
    np.savez("s.npz", i=ids)
    outcome = onnxlint_cli("--inputs", "s.npz")
    assert outcome.status == status and words in outcome.out


@pytest.mark.parametrize(
    "flags",
    ["--tolerance 0.1", "--measure --tolerance 0", "--measure --tolerance nan", "--inputs no.npz", "--reference no.onnx", "--select precision-loss"],
)  # fmt: skip
def test_bad_usage(flags):
    assert onnxlint_cli(*flags.split()).status == 2


def test_no_config_key_runs_a_model():
    np.savez("m.inputs.npz", **LARGE)
    write_text(".onnxlint.yaml", "select: [all, float16-overflow]")
    assert onnxlint_json().files[0]["measured"] is None
    write_text(".onnxlint.yaml", "measure: true")
    assert onnxlint_cli().status == 2


def test_one_finding_can_be_allowed_and_the_other_fixed():
    case = BROKEN["one overflow behind another"]
    write("m.onnx", case.model())
    np.savez("m.inputs.npz", **case.inputs)
    write_text(".onnxlint.yaml", "allow: [{rule: float16-overflow, origin: y_square}]")
    [file] = onnxlint_json("--measure", "--fix").files
    assert [(finding["origin"], finding["fixed"]) for finding in file["findings"]] == [("a_square", True)]
    assert file["not_verified"] == ["measured: the outputs are still wrong"]


def test_an_error_in_the_baseline_does_not_hide_that_nothing_was_measured():
    write("m.onnx", "g (float16[2] x, int64[2] n) => (float16[2] y) { y = Add(x, n) }")
    onnxlint_cli("--write-baseline", "known.json")
    assert "warning[not-measured]" in onnxlint_cli("--measure", "--baseline", "known.json").out


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_shows_the_finding_and_keeps_names_as_text(name):
    proto = NORM.model()
    proto.graph.node[0].name = proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = (
        "<script>\x1b[2J\n::error::"
    )
    write("m.onnx", proto)
    np.savez("m.inputs.npz", **LARGE)
    out = onnxlint_cli("--measure", "--output-format", name).out
    assert "float16-overflow" in out and (name == "gitlab" or "m.inputs.npz" in out)
    assert "\x1b" not in out and "\n::error::" not in out
    assert name not in ("html", "markdown", "junit") or "<script>" not in out


def test_the_plot_and_the_block_list():
    proto = NORM.model()
    for node in proto.graph.node:
        node.name = node.op_type
    write("m.onnx", proto)
    np.savez("m.inputs.npz", **LARGE)
    page = onnxlint_cli("--measure", "--output-format", "html").out
    assert page.count("<circle") == 4 and page.count('<circle class="origin"') == page.count('class="band"') == 1
    assert '<line class="limit"' in page
    assert set(onnxlint_json("--measure").files[0]["measured"]["block_list"]) == {"Mul", "ReduceMean", "Sqrt", "Div"}


def test_an_infinite_error_is_valid_json():
    write("m.onnx", BROKEN["a heavy op"].model())
    np.savez("m.inputs.npz", **LARGE)
    assert '"error_before": "Infinity"' in onnxlint_json("--measure").out


def test_a_baseline_hides_all_that_a_measuring_run_with_it_finds():
    write("m.onnx", "g (float16[2] x) => (float16[2] y) <float s = {0.5}> { y = Mul(x, s) }")
    assert onnxlint_cli("--measure", "--write-baseline", "known.json").status == 0
    assert onnxlint_cli("--measure", "--baseline", "known.json").status == 0


def test_a_key_that_would_run_a_model_points_to_its_flag():
    write_text(".onnxlint.yaml", "measure: true")
    result = onnxlint_cli(write("m.onnx", CLEAN))
    assert result.status == 2 and "pass --measure instead" in result.err


def test_a_repaired_model_has_no_nodes_that_its_fault_left_unchecked():
    write("m.onnx", "g (float16[2] x) => (float16[2] y) <float s = {0.5}> { y = Add(x, s) }")
    assert onnxlint_json("--target", "ort-cuda", "--fix", "m.onnx").files[0]["unchecked_nodes"] == 0


@pytest.mark.parametrize("name", ["m.inputs.NPZ", "m.inputs.npy", "m.input.npz", "m.onnx.inputs.npz"])
def test_a_sample_is_used_however_it_is_spelled(name):
    with open(name, "wb") as file:
        np.save(file, LARGE["x"]) if name.endswith("y") else np.savez(file, **LARGE)
    assert onnxlint_json("--measure", name).files[0]["measured"]["inputs"] == [name]


@pytest.mark.parametrize("words", ["a.npz b.npz", "*.npz"])
def test_a_glob_of_samples(words):
    for name in ("a.npz", "b.npz"):
        np.savez(name, x=NOISE)
    [file] = onnxlint_json("--inputs", *words.split(), "m.onnx").files
    assert file["measured"]["inputs"] == ["a.npz", "b.npz"]
    assert "b.npz: is a NumPy file, not a model; give a sample to --inputs" in onnxlint_cli("b.npz").out


def test_a_folder_of_numpy_files():
    os.mkdir("samples")
    np.savez("samples/a.npz", x=NOISE, past_key_values=None)
    np.save("samples/b.npy", NOISE)
    measured = onnxlint_json("--inputs", "samples").files[0]["measured"]
    assert [Path(path).name for path in measured["inputs"]] == ["a.npz", "b.npy"]


def test_a_none_that_an_input_asks_for_is_named():
    np.savez("m.inputs.npz", x=None)
    assert "in the sample m.inputs.npz, `x` holds pickled objects, such as None" in onnxlint_cli("--measure").out


@pytest.mark.parametrize(("name", "content", "advice"), [("", POINTER, "git lfs pull"), (".dvc", "", "dvc pull")])
def test_a_sample_that_was_not_fetched_is_a_pointer(name, content, advice):
    write_text(f"m.inputs.npz{name}", content)
    failed, skipped = onnxlint_cli("--measure"), onnxlint_cli("--measure", "--skip-pointers")
    assert failed.status == 2 and advice in failed.out
    assert skipped.status == 0 and "on generated inputs" in skipped.out and "1 pointer file skipped" in skipped.out


def test_so_is_a_reference():
    flags = ["--reference", write_text("source.onnx", POINTER), "m.onnx"]
    assert onnxlint_cli(*flags).status == 2
    assert "1 pointer file skipped" in onnxlint_cli(*flags, "--skip-pointers").out


@pytest.mark.parametrize(
    ("names", "status"), [(["b", "a"], 1), (["", ""], 0), (["old_a", "b"], 0), (["b", "a_old"], 2), (["b", ""], 2)]
)
def test_each_tensor_of_a_data_set_feeds_one_input(names, status):
    """The first tensor is large, and overflows only as `b`."""
    write("m.onnx", "g (float16[1] a, float16[1] b) => (float16[1] y) { s = Mul(b, b) r = Sqrt(s) y = Add(a, r) }")
    for position, (name, number) in enumerate(zip(names, [1000.0, 1.0], strict=True)):
        write(f"set/input_{position}.pb", onnx.numpy_helper.from_array(np.array([number]), name))
    assert onnxlint_cli("--inputs", "set", "m.onnx").status == status


@pytest.mark.parametrize("dims", [[], [1]])
def test_a_bfloat16_tensor_is_read_as_its_numbers(dims):
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.BFLOAT16, dims=dims, raw_data=b"\xc0\x3f")
    array = sample_files._parse_tensor(tensor.SerializeToString())[1]
    assert (list(array.shape), array.item()) == (dims, 1.5)
