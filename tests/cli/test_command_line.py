import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import onnxlint
from onnxlint.rules.registry import RULES
from tests.samples import POINTER, TWO_FAULTS, UNSAFE, UPCAST, write_text, write_with_data
from tests.support import CLEAN, FAULTY, onnxlint_cli, onnxlint_json, onnxlint_process, run, write

NEEDLESS_CAST = "g (float[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (CLEAN, "", 0),
        (FAULTY, "", 1),
        (UPCAST, "", 1),
        (UPCAST, "--fail-on error", 0),
        (FAULTY, "--fail-on error", 1),
        (FAULTY, "--exit-zero", 0),
        (FAULTY, "--fix", 0),
        (FAULTY, "--fix --exit-non-zero-on-fix", 1),
        (CLEAN, "--fix --exit-non-zero-on-fix", 0),
        (FAULTY, "--diff", 1),
        (CLEAN, "--diff", 0),
        (FAULTY, "--show", 0),
        (UNSAFE, "--fix", 1),
        (UNSAFE, "--unsafe-fixes", 1),
        (UNSAFE, "--fix --unsafe-fixes", 0),
        (FAULTY, "--ignore folded-float64", 0),
        (FAULTY, "--select mixed-float,scalar-upcast", 0),
        (FAULTY, "--select mixed-float --extend-select folded-float64", 1),
        (FAULTY, "--select all --ignore folded-float64,float64-compute", 0),
        (FAULTY, "--exclude m.*", 0),
        (NEEDLESS_CAST, "", 0),
        (NEEDLESS_CAST, "--extend-select redundant-cast", 1),
        (NEEDLESS_CAST, "--select all", 1),
        (CLEAN, "--runtime --select missing-kernel", 0),
    ],
)
def test_exit_status(text, flags, status):
    assert onnxlint_cli(write("m.onnx", text), *flags.split()).status == status


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fxi", "--fxi"),
        ("--select mixed-flaot", "the nearest is `mixed-float`"),
        ("--explain scalar-upcats", "the nearest is `scalar-upcast`"),
        ("--select missing-kernel", "needs --runtime"),
        ("--output-format xml", "sarif"),
        ("--jobs 0", "--jobs"),
        ("--isolated --config c.yaml", "exclude each other"),
        ("--config c.yaml", "c.yaml: cannot be read"),
        ("--fix --write-baseline b.json", "cannot be combined"),
        ("--diff --output-format json", "takes no --output-format"),
        ("--fix-to out.onnx", "takes one model, but 2 were found"),
        ("--output-file a.onnx", "would overwrite"),
        ("--output-file a.onnx.data", "would overwrite"),
        ("--output-file .", "cannot be written"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(flags, cause):
    before = write("a.onnx", FAULTY).read_bytes()
    write("b.onnx", FAULTY)
    outcome = onnxlint_cli(*flags.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert Path("a.onnx").read_bytes() == before


def test_a_file_that_is_no_model_does_not_stop_the_others():
    write_text("a.onnx", "hello")
    write("b.onnx", FAULTY)
    outcome = onnxlint_process("--exit-zero", "--output-format", "concise", "a.onnx", "gone.onnx", "b.onnx")
    lines = outcome.out.splitlines()
    assert (outcome.status, outcome.err) == (2, "")
    assert [line.split()[:2] for line in lines[:3]] == [
        ["error:", "a.onnx:"],
        ["error:", "gone.onnx:"],
        ["b.onnx,", "node"],
    ]
    assert lines[-1] == "2 files could not be read or written."


@pytest.mark.parametrize(
    ("texts", "flags", "lines"),
    [
        ([], [], ["No ONNX models found."]),
        ([CLEAN, CLEAN], [], ["Found no faults in 2 models."]),
        (
            [TWO_FAULTS, UPCAST, UNSAFE],
            [],
            [
                "Found 3 errors and 1 warning in 3 models.",
                "`--fix` repairs 3; `--fix --unsafe-fixes` repairs 1 more.",
                "The numbers of 1 model with 16-bit arithmetic were not checked; `--measure` does that.",
            ],
        ),
        (
            [TWO_FAULTS, UNSAFE],
            ["--fix"],
            ["Fixed 2 findings in 1 model; 1 error left.", "`--fix --unsafe-fixes` repairs 1 more."],
        ),
        ([FAULTY], ["--fix"], ["Fixed 1 finding in 1 model; none left."]),
        (
            ["g (float[2] x) => (float[2] y) { h = custom.Op(x) y = Identity(x) }"],
            [],
            ["Found no faults in 1 model.", "1 node not checked: unknown op or type."],
        ),
    ],
)
def test_summary(texts, flags, lines):
    for number, text in enumerate(texts):
        write(f"{number}.onnx", text)
    assert onnxlint_cli(*flags).out.splitlines()[-len(lines) :] == lines


def test_skipped_pointers_are_not_called_clean():
    write_text("m.onnx", POINTER)
    outcome = onnxlint_cli("--skip-pointers")
    assert (outcome.status, outcome.out.splitlines()[1:]) == (0, ["1 pointer file skipped."])


def test_diff_writes_nothing_and_keeps_stdout_for_the_diff():
    before = write("m.onnx", FAULTY).read_bytes()
    outcome = onnxlint_cli("--diff", "--fix")
    assert [line for line in outcome.out.splitlines() if line[0] not in " @"] == [
        "--- m.onnx",
        "+++ m.onnx (fixed)",
        "-  initializer scale: float64[] = 0.5",
        "+  initializer scale: float32[] = 0.5",
    ]
    assert outcome.err.startswith("Found 1 error")
    assert Path("m.onnx").read_bytes() == before


def test_diff_shows_unsafe_fixes_only_on_request():
    write("m.onnx", UNSAFE)
    assert onnxlint_cli("--diff").out == ""
    assert "Cast<to=float32>(n)" in onnxlint_cli("--diff", "--unsafe-fixes").out


@pytest.mark.parametrize("text", [FAULTY, CLEAN])
def test_fix_to_leaves_the_original(text):
    before = write("m.onnx", text).read_bytes()
    outcome = onnxlint_cli("m.onnx", "--fix-to", "out.onnx")
    assert (outcome.status, Path("m.onnx").read_bytes()) == (0, before)
    assert "wrote out.onnx" in outcome.out
    assert run("out.onnx", x=[2, 4])[0].tolist() == [1, 2]


def test_fix_to_refuses_a_folder_without_the_data():
    write_with_data("models/m.onnx", "m.onnx.data", scale="double")
    outcome = onnxlint_cli("models/m.onnx", "--fix-to", "out.onnx")
    assert (outcome.status, Path("out.onnx").exists()) == (2, False)
    assert "would not be found" in outcome.out


def test_statistics_count_by_rule():
    write("a.onnx", UPCAST)
    write("b.onnx", TWO_FAULTS)
    rows = [["2", "folded-float64", "2", "fixable"], ["1", "scalar-upcast", "1", "fixable"]]
    assert [line.split() for line in onnxlint_cli("--statistics", "--quiet").out.splitlines()] == rows
    for_programs = onnxlint_json("--statistics")
    assert [line.split() for line in for_programs.err.splitlines()] == rows
    assert len(for_programs.files) == 2


def test_quiet_prints_only_what_is_left():
    write("a.onnx", FAULTY)
    assert onnxlint_cli("--quiet", "--fix") == (0, "", "")
    write("b.onnx", UNSAFE)
    [line] = onnxlint_cli("-q", "--output-format", "concise").out.splitlines()
    assert "error[mixed-types]" in line


def test_with_an_output_file_the_summary_goes_to_stderr():
    write("m.onnx", FAULTY)
    outcome = onnxlint_json("--output-file", "reports/r.json")
    assert outcome == (1, "", "Found 1 error in 1 model.\n`--fix` repairs 1.\n")
    assert Path("reports/r.json").read_text() == onnxlint_json().out


def test_every_rule_is_listed_and_explained():
    assert [line.split()[0] for line in onnxlint_cli("--list-rules").out.splitlines()] == list(RULES)
    for name, rule in RULES.items():
        assert (
            onnxlint_cli("--explain", name).out
            == f"# {name} ({rule.severity}, {rule.enabled_when})\n\n{rule.explanation}\n"
        )


def test_version():
    assert onnxlint_process("--version") == (0, f"onnxlint {onnxlint.__version__}\n", "")


def test_a_clean_check_imports_nothing_heavy():
    write("m.onnx", CLEAN)
    done = onnxlint_process(env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\S+)$", done.err, re.MULTILINE))
    assert (done.status, "onnxlint.cli" in imported) == (0, True)
    assert not imported & {"numpy", "onnx", "onnxruntime", "yaml"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "is_ignored", "status"), [("SIGTERM", False, 143), ("SIGHUP", False, 129), ("SIGHUP", True, 0)]
)
def test_a_signal_during_a_write_leaves_no_temporary_file(name, is_ignored, status):
    before = write("m.onnx", FAULTY).read_bytes()
    number = int(getattr(signal, name))
    code = f"""
import signal, sys
from onnxlint import cli
from onnxlint.cli import progress
signal.signal({number}, signal.SIG_IGN if {is_ignored} else signal.SIG_DFL)
progress.ProgressBar.show_bytes_written = lambda *_: signal.raise_signal({number})
sys.exit(cli.main())"""
    done = subprocess.run([sys.executable, "-c", code, "--fix"], capture_output=True)
    assert (done.returncode, done.stderr, os.listdir()) == (status, b"", ["m.onnx"])
    assert (Path("m.onnx").read_bytes() != before) == is_ignored


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX pipes")
def test_a_closed_pipe_gives_no_traceback():
    write("m.onnx", FAULTY)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "onnxlint"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_help_fits_a_screen_and_names_every_flag():
    short, whole = (onnxlint_cli(flag).out for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 30 and max(map(len, short.splitlines())) <= 80
    assert {word for word in whole.replace(",", " ").split() if word.startswith("--")} - {*short.split()} == {"--help"}
