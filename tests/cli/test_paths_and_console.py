"""Awkward file names, and consoles that cannot take the output."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.model.support import bound_by_permissions, limited, linux_only, posix_only, put, rules_of, write_external
from tests.support import CLEAN, COMMAND, FAULTY, model, onnxlint_cli, onnxlint_json, write

ASCII_ONLY = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def process(*arguments, environment=None, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run([*COMMAND, *arguments], env=inherited | (environment or {}), check=False, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    "name",
    [
        "my models/a b.onnx",
        "modèle 模型.onnx",
        "M.ONNX",
        "-x.onnx",
        "--fix-to=x.onnx",
        "-q/m.onnx",
        "m" * 120 + ".onnx",
    ],
)
def test_awkward_name(name):
    write(name, FAULTY)
    outcome = onnxlint_json("--fix", name)
    assert outcome.status == 0
    assert [(file["path"], file["changed"]) for file in outcome.files] == [(name, True)]
    assert rules_of(name) == []


def test_name_after_two_dashes():
    before = write("--fix", FAULTY).read_bytes()
    assert rules_of("--fix", "--") == ["folded-float64"]
    assert Path("--fix").read_bytes() == before


def test_mistyped_flag_is_not_taken_for_a_file():
    outcome = onnxlint_cli("--fixx")
    assert outcome.status == 2
    assert "unrecognized arguments: --fixx" in outcome.err


@linux_only
@pytest.mark.parametrize("form", ["full", "json", "github", "sarif", "gitlab", "junit", "markdown", "html"])
def test_file_name_that_is_not_utf8(form):
    write(os.fsdecode(b"caf\xe9.onnx"), FAULTY)
    assert onnxlint_cli("--output-format", form, "--output-file", "report").status == 1
    assert "caf" in Path("report").read_text("utf-8")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_console_that_is_not_utf8(encoding):
    write("模型.onnx", FAULTY)
    done = process(environment={"PYTHONIOENCODING": encoding})
    assert (done.returncode, done.stderr) == (1, b"")
    assert rb"\u6a21\u578b.onnx" in done.stdout


def test_report_for_programs_is_utf8_on_any_console():
    write("模型.onnx", FAULTY)
    done = process("--output-format=json", environment={"PYTHONIOENCODING": "cp1252"})
    assert json.loads(done.stdout.decode())["files"][0]["path"] == "模型.onnx"


@linux_only
def test_accented_data_file_in_an_ascii_locale():
    put("poids é.bin", write_external("m.onnx", "poids é.bin"))
    assert process("m.onnx", environment=ASCII_ONLY).returncode == 0
    done = process("--output-format=json", "poids é.bin", environment=ASCII_ONLY)
    assert [file["path"] for file in json.loads(done.stdout)["files"]] == ["m.onnx"]


def test_names_cannot_control_the_terminal():
    proto = model(FAULTY)
    proto.graph.node[0].name = "\x1b[2J\rgone"
    out = onnxlint_cli(write("m.onnx", proto)).out
    assert "gone" in out
    assert not {"\x1b", "\r"} & set(out)


@pytest.mark.parametrize(
    ("arguments", "status"), [([], 1), (["--show"], 0), (["--list-rules"], 0), (["--help"], 0), (["--version"], 0)]
)
def test_closed_stdout_keeps_the_status(closed_pipe, arguments, status):
    write("m.onnx", FAULTY)
    done = process(*arguments, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (status, b"")


@pytest.mark.parametrize("argument", ["missing.onnx", "--no-such-flag"])
def test_closed_stderr_keeps_the_status(closed_pipe, argument):
    assert process("--output-format=json", argument, stderr=closed_pipe).returncode == 2


@posix_only
def test_no_streams_at_all():
    write("m.onnx", FAULTY)
    assert process(preexec_fn=lambda: os.closerange(0, 3)).returncode == 1


@linux_only
def test_report_that_cannot_be_stored_is_a_failure():
    write("m.onnx", CLEAN)
    with open("/dev/full", "wb") as full:
        done = process("--output-format=json", stdout=full)
    assert done.returncode == 2
    assert done.stderr == b"onnxlint: error: stdout: cannot be written: No space left on device\n"


def test_report_file_is_never_left_cut_short():
    write("m.onnx", FAULTY)
    put("report.sarif", b"old")
    done = process("--output-format=sarif", "--output-file=report.sarif", **limited("RLIMIT_FSIZE", 1000))
    assert (done.returncode, b"report.sarif: cannot be written" in done.stderr) == (2, True)
    assert (sorted(os.listdir()), Path("report.sarif").read_bytes()) == (["m.onnx", "report.sarif"], b"old")


def test_report_file_may_be_a_device():
    assert process(write("m.onnx", FAULTY), "--output-file", os.devnull).returncode == 1


@posix_only
def test_report_file_may_be_a_redirected_stream():
    with open("log", "w+b") as log:
        process(write("m.onnx", FAULTY), "--output-file=/dev/stdout", stdout=log)
        log.seek(0)
        assert b"folded-float64" in log.read()


def test_report_file_may_be_in_a_read_only_folder():
    options, report = bound_by_permissions(), put("shelf/report", b"")
    os.chmod("shelf", 0o555)
    process(write("m.onnx", FAULTY), "--output-file", report, **options)
    os.chmod("shelf", 0o755)
    assert b"folded-float64" in report.read_bytes()
