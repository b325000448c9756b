"""Colour and the progress bar, on a real pseudo-terminal."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CLEAN, FAULTY, onnxlint_cli, write

pty = pytest.importorskip("pty", exc_type=ImportError)
pytest.importorskip("termios")

RED_ERROR = "\x1b[1;31merror[folded-float64]\x1b[0m"


def command(delay):
    """The command line with the bar's delay set, so that nothing depends on the machine's speed."""
    code = f"from onnxlint import cli; from onnxlint.cli import progress; progress._DELAY, progress._INTERVAL = {delay}, 0; exit(cli.main())"
    return [sys.executable, "-c", code, "--jobs=1"]


def on_terminal(*arguments, delay=0, **variables):
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"} | variables, b""
    with subprocess.Popen([*command(delay), *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux ends the stream
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize(
    ("flags", "variables", "is_coloured"),
    [
        ([], {}, True),
        ([], {"NO_COLOR": ""}, True),
        ([], {"NO_COLOR": "1"}, False),
        ([], {"TERM": "dumb"}, False),
        (["--color=never"], {}, False),
        (["--color=always"], {"NO_COLOR": "1"}, True),
        (["--output-format=json"], {}, False),
    ],
)
def test_colour(flags, variables, is_coloured):
    write("m.onnx", FAULTY)
    shown = on_terminal(*flags, **variables)
    assert "folded-float64" in shown
    assert (RED_ERROR in shown, "\x1b" in shown) == (is_coloured, is_coloured)


def test_pipes_and_files_get_colour_only_on_request():
    write("m.onnx", FAULTY)
    coloured = onnxlint_cli("--color=always").out
    on_terminal("--output-file=report.txt")
    assert coloured.startswith(RED_ERROR)
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == onnxlint_cli().out == Path("report.txt").read_text()


@pytest.fixture
def models():
    for name in "abc":
        write(f"{name}.onnx", CLEAN)


def test_the_bar_counts_models_and_is_wiped(models):
    *bars, blank, last = on_terminal().strip().split("\r")
    assert bars == [f"[{'#' * 10 * done:30}] {done}/3 models" for done in (1, 2, 3)]
    assert (blank, last) == (" " * len(bars[-1]), "Found no faults in 3 models.")


def test_the_bar_follows_the_writing_of_a_fix():
    write("m.onnx", FAULTY)
    assert f"[{'#' * 30}] writing" in on_terminal("--fix")


def test_there_is_no_bar_in_a_short_a_quiet_or_a_piped_run(models):
    assert on_terminal(delay=10**6) == "Found no faults in 3 models.\r\n"
    assert on_terminal("--quiet") == ""
    assert subprocess.run(command(0), capture_output=True, check=True).stderr == b""


def test_the_bar_follows_measuring():
    write("m.onnx", "g (float16[2] x) => (float16[2] y) { y = Neg(x) }")
    assert "] measuring, run 2" in on_terminal("--measure")
