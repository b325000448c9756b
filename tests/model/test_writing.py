"""Whatever goes wrong, the old file or the new one is there, whole."""

import itertools
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from onnxlint.engine.files import process_file
from onnxlint.engine.run import Job
from onnxlint.model import atomic
from onnxlint.model.errors import MAX_FILE_BYTES, ModelError
from onnxlint.model.model import open_model
from onnxlint.model.writer import save
from onnxlint.runtime.checks import write_sparse_zeros_file
from tests.model.support import (
    bound_by_permissions,
    error_of,
    limited,
    link,
    linux_only,
    posix_only,
    put,
    rules_of,
    with_weights,
    write_sparse_file,
)
from tests.support import CLEAN, COMMAND, FAULTY, onnxlint_cli, onnxlint_process, write

_SIGNALLED = """
import os, sys
from onnxlint.cli.command import run_as_main_process
from onnxlint.model.model import open_model
from onnxlint.model.writer import save

def signal_midway(done, total):
    if total // 4 < done < total:
        os.kill(os.getpid(), int(sys.argv[1]))

def rewrite():
    with open_model("m.onnx") as model:
        proto = type(model.proto).FromString(model.proto.SerializeToString())
        proto.doc_string = "new"
        save(model.copy_with_proto(proto), "m.onnx", signal_midway)

sys.exit(run_as_main_process(rewrite))
"""


def signalled_while_writing(number):
    before = write("m.onnx", with_weights(CLEAN, 10 << 20)).read_bytes()
    done = subprocess.run(
        [sys.executable, "-c", _SIGNALLED, str(int(number))],
        capture_output=True,
        text=True,
        check=False,
        # A background job inherits these ignored.
        preexec_fn=lambda: [signal.signal(ignored, signal.SIG_DFL) for ignored in (signal.SIGINT, signal.SIGHUP)],
    )
    assert Path("m.onnx").read_bytes() == before
    assert "Traceback" not in done.stderr
    return done.returncode


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_stopped_while_writing(name):
    number = getattr(signal, name)
    assert signalled_while_writing(number) == 128 + number
    assert os.listdir() == ["m.onnx"]


@posix_only
def test_killed_while_writing():
    assert signalled_while_writing(signal.SIGKILL) == -signal.SIGKILL
    (leftover,) = Path().glob(".onnxlint-*.tmp")
    assert leftover.stat().st_size > 0
    assert onnxlint_cli().status == 0  # the leftover is not taken for a model


def test_interrupted_at_every_line():
    # In a thread, since raising from a tracer can leave an exception on record for every later test.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(interrupt_at_every_line).result()


def interrupt_at_every_line():
    def interrupt_at(step):
        lines = itertools.count()

        def trace(frame, event, _):
            if frame.f_code.co_filename != atomic.__file__:
                return None
            if event == "line" and next(lines) == step:
                raise KeyboardInterrupt
            return trace

        return trace

    seen, tracer = set(), sys.gettrace()
    for step in itertools.count():
        put("m.onnx", b"old")
        sys.settrace(interrupt_at(step))
        try:
            atomic.replace_file("m.onnx", [b"n", b"ew"])
        except KeyboardInterrupt:
            seen.add(Path("m.onnx").read_bytes())
        else:
            break
        finally:
            sys.settrace(tracer)
        assert os.listdir() == ["m.onnx"]
    assert seen == {b"old", b"new"}


def test_file_size_limit():
    before = write("m.onnx", with_weights(FAULTY, 400_000)).read_bytes()
    outcome = onnxlint_process("--fix", "m.onnx", **limited("RLIMIT_FSIZE", 200_000))
    assert outcome.status == 2
    assert "File too large; nothing was changed" in outcome.out
    assert (os.listdir(), Path("m.onnx").read_bytes()) == (["m.onnx"], before)


@linux_only
def test_full_disk():
    write("m.onnx", with_weights(FAULTY, 400_000))
    os.mkdir("disk")
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=600k none disk && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], check=False).returncode:
        pytest.skip("cannot mount a small disk here")
    script = 'cp m.onnx disk; "$@" --fix disk/m.onnx; echo "status $?"; cmp m.onnx disk/m.onnx && ls -A disk'
    done = subprocess.run([*on_small_disk, "sh", "-c", script, "sh", *COMMAND], capture_output=True, check=True)
    assert b"No space left on device; nothing was changed" in done.stdout
    assert done.stdout.endswith(b"status 2\nm.onnx\n")


def test_read_only_folder():
    options = bound_by_permissions()
    before = write("shelf/m.onnx", FAULTY).read_bytes()
    os.chmod("shelf", 0o555)
    outcome = onnxlint_process("--fix", "shelf/m.onnx", **options)
    os.chmod("shelf", 0o755)
    assert outcome.status == 2
    assert "Permission denied; nothing was changed, and --fix-to PATH writes elsewhere" in outcome.out
    assert (os.listdir("shelf"), Path("shelf/m.onnx").read_bytes()) == (["m.onnx"], before)


@posix_only
@pytest.mark.parametrize("mode", [0o755, 0o600, 0o444, 0o666], ids=oct)
def test_mode_survives(mode):
    write("m.onnx", FAULTY).chmod(mode)
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert stat.S_IMODE(os.stat("m.onnx").st_mode) == mode


@posix_only
def test_owner_survives():
    try:
        os.chown(write("m.onnx", FAULTY), 1234, 5678)
    except OSError:
        pytest.skip("only root can give a file away")
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert (os.stat("m.onnx").st_uid, os.stat("m.onnx").st_gid) == (1234, 5678)


def test_clean_file_is_not_rewritten():
    before = write("m.onnx", CLEAN).stat()
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert (os.stat("m.onnx").st_ino, os.stat("m.onnx").st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_other_hard_link_keeps_the_old_bytes():
    before = write("m.onnx", FAULTY).read_bytes()
    os.link("m.onnx", "cached")
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert (rules_of("m.onnx"), Path("cached").read_bytes()) == ([], before)


def test_ordinary_link_stays_a_link():
    path = link("latest.onnx", write("v2/m.onnx", FAULTY))
    assert onnxlint_cli("--fix", path).status == 0
    assert path.is_symlink()
    assert rules_of("v2/m.onnx") == []


@pytest.mark.parametrize(
    ("blob", "store"),
    [
        (f"hub/models--org--name/blobs/{'a' * 64}", "Hugging Face"),
        (f"hub/blobs/aa/{'a' * 64}", "Hugging Face"),
        (f".dvc/cache/files/md5/aa/{'a' * 30}", "DVC"),
        (f"team-cache/files/md5/aa/{'a' * 30}", "DVC"),
        (".git/annex/objects/Xx/Yy/key.onnx/key.onnx", "git-annex"),
    ],
    ids=["hub", "hub shared", "dvc", "dvc elsewhere", "annex"],
)
def test_shared_cache_is_never_written_through(blob, store):
    before = write(blob, FAULTY).read_bytes()
    path = link("m.onnx", blob)
    message = error_of(path, "--fix")
    assert store in message
    assert "--fix-to" in message
    assert store in error_of(write("other.onnx", CLEAN), "--fix-to", path)
    assert onnxlint_cli("--fix-to", "copy.onnx", path).status == 0
    assert (rules_of("copy.onnx"), path.is_symlink(), Path(blob).read_bytes()) == ([], True, before)


def _overwrite_and_restore_the_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        with path.open("r+b") as file:
            file.write(b"\x08\x09")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "overwritten": lambda path: write(path, CLEAN),
    "replaced": lambda path: os.replace(write("new.onnx", FAULTY), path),
    "overwritten in secret": _overwrite_and_restore_the_time,
    "deleted": Path.unlink,
}


@posix_only
@pytest.mark.parametrize("change", CHANGES)
def test_file_that_changed_meanwhile_is_not_overwritten(change):
    path, theirs = write("m.onnx", FAULTY), {}

    def meddle(done, total):
        if done == total:
            CHANGES[change](path)
            theirs.update({file: file.read_bytes() for file in Path().iterdir() if file.suffix == ".onnx"})

    report = process_file("m.onnx", Job(mode="fix"), meddle)
    assert report.error == "changed after it was read, so nothing was written; run onnxlint again"
    assert not report.changed
    assert {file: file.read_bytes() for file in Path().iterdir()} == theirs


def test_file_that_shrinks_while_it_is_copied():
    write("m.onnx", with_weights(CLEAN, 400_000))
    with open_model("m.onnx") as opened:
        os.truncate("m.onnx", 1000)
        with pytest.raises(ModelError, match="changed while it was being read"):
            save(opened, "out.onnx")
    assert os.listdir() == ["m.onnx"]


def test_model_is_closed_before_the_rename(monkeypatch):
    closed, replace = [], os.replace
    with open_model(str(write("m.onnx", CLEAN))) as opened:
        monkeypatch.setattr(os, "replace", lambda *paths: (closed.append(opened.source.file.closed), replace(*paths)))
        save(opened, "m.onnx")
    assert closed == [True]


@linux_only
def test_fix_that_would_pass_two_gibibytes():
    needs_a_cast = "g (float16[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    write_sparse_file("m.onnx", needs_a_cast, MAX_FILE_BYTES)
    before = os.stat("m.onnx").st_mtime_ns
    assert rules_of("m.onnx") == ["mixed-float"]
    assert "would pass protobuf's 2 GiB limit if fixed" in error_of("m.onnx", "--fix", "--unsafe-fixes")
    assert (os.listdir(), os.stat("m.onnx").st_mtime_ns) == (["m.onnx"], before)


@linux_only
def test_file_past_two_gibibytes():
    write_sparse_file("m.onnx", CLEAN, MAX_FILE_BYTES + 1)
    assert "2 GiB limit, so no runtime can load it; export it with external data" in error_of("m.onnx")


@pytest.mark.parametrize("destination", ["folder", "missing/m.onnx"])
def test_destination_that_cannot_be_a_file(destination):
    os.mkdir("folder")
    assert "nothing was changed" in error_of(write("m.onnx", FAULTY), "--fix-to", destination)
    assert sorted(map(str, Path().rglob("*"))) == ["folder", "m.onnx"]


def test_empty_destination_does_not_mean_in_place():
    before = write("m.onnx", FAULTY).read_bytes()
    outcome = onnxlint_cli("--fix-to", "", "m.onnx")
    assert (outcome.status, Path("m.onnx").read_bytes()) == (2, before)
    assert "--fix-to needs a path" in outcome.err


def is_read_only(path):
    return not os.stat(path).st_mode & stat.S_IWRITE


@pytest.fixture
def strict_windows(monkeypatch):
    """Wine renames over a read-only file, which Windows refuses."""
    replace = os.replace

    def refusing(source, target):
        if os.name == "nt" and is_read_only(target):
            raise PermissionError("Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)


def test_read_only_model_is_replaced_and_stays_read_only(strict_windows):
    write("m.onnx", FAULTY).chmod(0o444)  # as Git LFS leaves a `lockable` file
    assert onnxlint_cli("--fix", "m.onnx").status == 0
    assert (rules_of("m.onnx"), is_read_only("m.onnx"), os.listdir()) == ([], True, ["m.onnx"])


def test_read_only_model_that_cannot_be_replaced_is_left_as_it_was(monkeypatch):
    def refuse(*_):
        raise PermissionError("in use")

    write("m.onnx", FAULTY).chmod(0o444)
    monkeypatch.setattr(os, "replace", refuse)
    assert "nothing was changed" in error_of("m.onnx", "--fix")
    assert (is_read_only("m.onnx"), os.listdir()) == (True, ["m.onnx"])


def test_read_only_hard_link_keeps_its_protection(strict_windows):
    before = write("cached", FAULTY).read_bytes()
    os.link("cached", "m.onnx")
    os.chmod("cached", 0o444)
    assert onnxlint_cli("--fix", "m.onnx").status == (2 if os.name == "nt" else 0)
    assert (is_read_only("cached"), Path("cached").read_bytes()) == (True, before)
    assert sorted(os.listdir()) == ["cached", "m.onnx"]


@pytest.mark.parametrize("size", [0, 1, 1 << 28])
def test_zeros_take_no_room(size):
    write_sparse_zeros_file("zeros", size)
    status = os.stat("zeros")
    with open("zeros", "rb") as file:
        assert (status.st_size, any(file.read(4096))) == (size, False)
    if os.name == "posix":
        assert status.st_blocks * 512 < 1 << 20
