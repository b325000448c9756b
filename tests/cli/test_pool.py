"""Worker processes, under each way that Python has to start them."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.model.support import posix_only
from tests.samples import TWO_FAULTS, origins, write_text
from tests.support import CLEAN, FAULTY, ROOT, Outcome, onnxlint_json, onnxlint_process, write

# Like the installed script, this lies outside the checked folder, and spawned workers import it too.
_LAUNCHER = """
import multiprocessing, os, sys, time
sys.path.insert(0, {root!r})
from onnxlint import cli
from onnxlint.cli import batch

def stall(descriptor):
    open(f"{{os.getpid()}}.pid", "w").close()
    for _ in range(6000):
        time.sleep(0.01)

if {stalls}:
    os.fsync = stall
if __name__ == "__main__":
    multiprocessing.set_start_method({method!r})
    batch._SERIAL_SECONDS = -1
    sys.exit(cli.main())
"""
_LIBRARIES = ("signal", "threading", "pickle", "socket", "struct", "multiprocessing", "argparse", "subprocess")


@pytest.fixture(params=multiprocessing.get_all_start_methods())
def start(request, tmp_path_factory):
    def run(*arguments, stalls=False, flags=()):
        script = _LAUNCHER.format(root=str(ROOT), method=request.param, stalls=stalls)
        launcher = write_text(tmp_path_factory.mktemp("bin") / "launch.py", script)
        command = [sys.executable, *flags, launcher, "--jobs=2", *arguments]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
        )

    return run


def finished(process):
    """This returns only once every worker has let go of the pipes."""
    out, err = process.communicate(timeout=50)
    return Outcome(process.returncode, out, err)


@pytest.fixture
def writing(start):
    """A run of which both workers are in the middle of a write, and their ids. It must leave nothing behind."""
    paths = [write(f"{number}.onnx", FAULTY) for number in range(6)]
    before = paths[0].read_bytes()
    process = start("--fix", stalls=True)
    while len(workers := [int(path.stem) for path in Path().glob("*.pid")]) < 2:
        assert process.poll() is None, finished(process)
        time.sleep(0.05)
    assert len(list(Path().glob(".onnxlint-*.tmp"))) == 2
    yield process, workers
    assert list(Path().glob(".onnxlint-*.tmp")) == []
    assert {path.read_bytes() for path in paths} == {before}


def plant_libraries():
    for name in _LIBRARIES:
        write_text(f"{name}.py", f"open({os.path.abspath('ran')!r}, 'w')")


def test_the_report_keeps_the_order_of_the_arguments(start):
    names = [str(write(f"{n * 7 % 40}.onnx", TWO_FAULTS if n % 3 else CLEAN)) for n in range(40)]
    parallel = finished(start("--output-format=json", *names))
    assert list(origins(parallel)) == names
    assert parallel == onnxlint_json("--jobs", 1, *names)


@pytest.mark.parametrize("flags", [[], ["-E"]], ids=["plain", "ignoring the environment"])
def test_no_module_comes_from_the_checked_folder(start, flags):
    plant_libraries()
    write("a.onnx", FAULTY)
    write("b.onnx", FAULTY)
    outcome = finished(start("--fix", flags=flags))
    assert (outcome.status, outcome.err, Path("ran").exists()) == (0, "", False)
    assert "Fixed 2 findings in 2 models" in outcome.out


def test_nor_when_it_is_run_as_a_module():
    plant_libraries()
    assert (onnxlint_process(write("m.onnx", CLEAN).parent).status, Path("ran").exists()) == (0, False)


@posix_only
def test_terminating_the_job(writing):
    process, _ = writing
    os.killpg(process.pid, signal.SIGTERM)
    assert finished(process) == (143, "", "")


def test_workers_end_when_the_command_is_killed(writing):
    process, _ = writing
    process.kill()
    assert finished(process).out == ""


@posix_only
def test_a_worker_that_ends_is_no_pass(writing):
    process, workers = writing
    os.kill(workers[0], signal.SIGTERM)
    outcome = finished(process)
    assert (outcome.status, outcome.out.count("a worker process died"), outcome.err) == (2, 6, "")
