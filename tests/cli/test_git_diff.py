"""`--show` as git's text converter."""

import pytest

from tests.programs import commit, git, program
from tests.samples import POINTER, UPCAST, layers, write_text, write_with_data
from tests.support import CLEAN, onnxlint_cli, write


@pytest.fixture(params=["plain", "lfs"])
def recipe(request, repository):
    if request.param == "lfs":
        program("git-lfs")
        git("lfs", "install", "--local")
        git("lfs", "track", "*.onnx")
    with open(".gitattributes", "a") as attributes:
        attributes.write("*.onnx diff=onnx\n")
    git("config", "diff.onnx.textconv", "onnxlint --show --exit-zero")


def changes(*arguments):
    return [line for line in git(*arguments).stdout.splitlines() if line.startswith(("+ ", "- "))]


def test_git_diff_shows_the_nodes_that_a_fix_changed(recipe):
    commit(write("m.onnx", UPCAST))
    onnxlint_cli("--fix")
    assert changes("diff") == [
        "-  initializer alpha: float32[] = 0.25",
        "-  wide: float32 = Cast<to=float32>(x)",
        "-  scaled: float32 = Mul(wide, alpha)  # scale",
        "-  y: float16 = Cast<to=float16>(scaled)",
        "+  initializer alpha: float16[] = 0.25",
        "+  y: float16 = Mul(x, alpha)  # scale",
    ]


def test_an_old_revision_is_shown_without_its_data_file(recipe):
    write_with_data("m.onnx", "m.onnx.data", scale="double")
    commit(".")
    onnxlint_cli("--fix")
    commit(".")
    assert changes("show") == ["-  initializer scale: float64[] = 0.5", "+  initializer scale: float32[] = 0.5"]


def test_a_float32_export_over_a_float16_one_shows_in_the_first_lines(recipe):
    commit(write("m.onnx", layers("float16", 100)))
    write("m.onnx", layers("float", 100))
    first_screen = git("diff").stdout.splitlines()[:15]
    assert {"-heavy ops  100 in float16", "+heavy ops  100 in float32"} <= set(first_screen)


def test_a_changed_weight_shows(recipe):
    text = "g (float[9] x) => (float[9] y) <float[9] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> { y = Mul(x, w) }"
    commit(write("m.onnx", text))
    write("m.onnx", text.replace("8, 9", "8, 0"))
    assert [line[:-8] for line in changes("diff")] == [f"{sign}  initializer w: float32[9] crc " for sign in "-+"]


def test_a_damaged_revision_does_not_end_the_log(recipe):
    commit(write_text("m.onnx", "damaged"))
    commit(write("m.onnx", CLEAN))
    assert "+  y: float32 = Mul(x, scale)" in changes("log", "--patch")


def test_show_honours_exclude_but_no_config():
    write("a.onnx", CLEAN)
    write("b.onnx", UPCAST)
    write_text(".onnxlint.yaml", "exclude: a.onnx")
    shown = onnxlint_cli("--show", "--exclude", "b.onnx").out
    assert ("Mul(x, scale)" in shown, "Cast<" in shown) == (True, False)


def test_show_alone_fails_on_what_it_cannot_read():
    path = write_text("m.onnx", POINTER)
    assert (onnxlint_cli("--show", path).status, onnxlint_cli("--show", "--skip-pointers", path).status) == (2, 0)
