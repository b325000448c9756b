"""A model and its data file are replaced together, whatever links, races or kills there are."""

import errno
import itertools
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.model import lock
from onnxlint.model.errors import ModelError
from onnxlint.model.model import open_model
from onnxlint.model.writer import save, save_with_new_data_file
from tests.model.support import LFS_POINTER, link, posix_only, put
from tests.runtime.support import with_weights

STEPS = ("open", "fsync", "replace", "unlink")  # of `os`; each file is synced after it is written
PAIR = ["h.onnx", "h.onnx.data"]


def source(number, suffix=".data"):
    """A model whose graph and weights both tell its number. With no suffix, it has no data file."""
    proto = with_weights("g (float[512] x) => (float[512] y) { y = Mul(x, w) }", w=np.full(512, number, "f4"))
    proto.doc_string, path = str(number), Path(f"sources/{number}{suffix}.onnx")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        onnx.save(proto, path, save_as_external_data=bool(suffix), location=path.name + suffix)
    return str(path)


def store(number, suffix=".data", to="out/h.onnx", progress=None):
    Path("out").mkdir(exist_ok=True)
    with open_model(source(number, suffix)) as model:
        return save_with_new_data_file(model, to, progress)


def number_of(path="out/h.onnx"):
    """Which model is there, as onnx's own strict loader reads it. Fails if the weights are another's."""
    if not os.path.exists(path):
        return None
    proto = onnx.load(path)
    assert set(onnx.numpy_helper.to_array(proto.graph.initializer[0])) == {int(proto.doc_string)}
    return int(proto.doc_string)


def listing():
    return sorted(os.listdir("out"))


def at_step(patch, step, act, *, after=False):
    """Act before or after one call to the file system. The list that is returned says whether it was reached."""
    calls, reached = itertools.count(), []

    def wrapped(function):
        def call(*arguments, **options):
            if next(calls) != step:
                return function(*arguments, **options)
            reached.append(step)
            if after:
                function(*arguments, **options)
            return act()

        return call

    for name in STEPS:
        patch.setattr(os, name, wrapped(getattr(os, name)))
    return reached


# The style of the old model, that of the new one, and what must be left.
CHANGES = {
    "first": (None, ".data", PAIR),
    "again": (".data", ".data", PAIR),
    "another style": (".data", "_data", ["h.onnx", "h.onnx_data"]),
    "to inline": (".data", "", ["h.onnx"]),
    "from inline": ("", ".data", PAIR),
}


def start_from(suffix):
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    if suffix is not None:
        store(1, suffix)
    return number_of()


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("change", CHANGES)
def test_killed_at_every_step(change):
    before, after, left = CHANGES[change]
    source(2, after)
    seen = set()
    for step in itertools.count():
        old = start_from(before)
        if not (child := os.fork()):
            try:
                at_step(pytest.MonkeyPatch(), step, lambda: os.kill(os.getpid(), signal.SIGKILL))
                store(2, after)
            finally:
                os._exit(0)
        was_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        seen.add(number_of())
        store(3, after)
        assert (number_of(), listing()) == (3, left)
        if not was_killed:
            break
    assert seen == {old, 2} and step > 5


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("fault", ["full disk", "signal before", "signal after"])
def test_stopped_at_every_step(change, fault):
    before, after, left = CHANGES[change]
    source(2, after)

    def stop():
        raise OSError(errno.ENOSPC, "No space left on device") if fault == "full disk" else KeyboardInterrupt

    for step in itertools.count():
        old, names = start_from(before), listing()
        with pytest.MonkeyPatch.context() as patch:
            reached = at_step(patch, step, stop, after=fault == "signal after")
            try:
                outcome = store(2, after)
            except (ModelError, KeyboardInterrupt) as error:
                outcome = error
        if isinstance(outcome, ModelError):
            assert "nothing was changed" in str(outcome) and (number_of(), listing()) == (old, names)
        elif isinstance(outcome, KeyboardInterrupt):
            assert number_of() in (old, 2)
        else:
            assert number_of() == 2 and (outcome is None or os.path.exists(outcome))
        store(3, after)
        assert (number_of(), listing()) == (3, left)
        if not reached:
            break


_WRITER = """
import sys
from onnxlint.model.model import open_model
from onnxlint.model.writer import save_with_new_data_file

print(flush=True), input()
for _ in range(30):
    with open_model(sys.argv[1]) as model:
        save_with_new_data_file(model, "out/h.onnx")
"""


def test_several_writers_at_once():
    store(1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", _WRITER, source(number)], **pipes) for number in (2, 3, 4)]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor(len(writers)) as threads:
        running = [threads.submit(writer.communicate, b"\n") for writer in writers]
        while not all(each.done() for each in running):
            with lock.lock_folder("out"):
                assert number_of() and listing() == [lock.NAME, *PAIR]
            threading.Event().wait(0.01)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert number_of() in (2, 3, 4) and listing() == PAIR


def test_a_second_writer_waits_for_the_first():
    store(1), source(3)
    second = []

    def start_second(done, total):
        if done == total:
            second.append(thread.submit(store, 3))
            with pytest.raises(TimeoutError):
                second[0].result(0.2)

    with ThreadPoolExecutor(1) as thread:
        store(2, progress=start_second)
        second[0].result()
    assert (number_of(), listing()) == (3, PAIR)


def test_a_writer_that_waits_too_long_says_for_what(monkeypatch):
    store(1)
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 0)
    with lock.lock_folder("out"):
        with pytest.raises(ModelError, match="another run of onnxlint still holds"):
            store(2)
        with open_model("out/h.onnx") as model, pytest.raises(ModelError, match="still holds"):
            save(model, "out/copy.onnx")
        assert lock.NAME in listing()
    assert (number_of(), listing()) == (1, PAIR)


def test_without_locks_no_data_file_is_replaced(monkeypatch):
    def unsupported(_):
        raise OSError(errno.ENOLCK, "No locks available")

    store(1)
    monkeypatch.setattr(lock, "_try_lock", unsupported)
    data = store(2)
    assert (number_of(), listing()) == (2, [*PAIR, os.path.basename(data)])


def test_old_data_that_cannot_be_replaced_or_deleted(monkeypatch):
    def refusing(function):
        def call(*paths):
            if paths[-1].endswith("h.onnx.data"):
                raise PermissionError(errno.EACCES, "in use")
            function(*paths)

        return call

    store(1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refusing(os.replace)), patch.setattr(os, "unlink", refusing(os.unlink))
        assert (store(2), number_of()) == (os.path.join("out", "h.onnx.data_1"), 2)
    store(3)
    assert (number_of(), listing()) == (3, PAIR)


def _refer_from_above(path):
    proto = onnx.load("out/h.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "out/h.onnx.data"
    put(path, proto.SerializeToString())


OTHERS = {
    "out/copy.onnx": lambda path: shutil.copy("out/h.onnx", path),
    "out/h.onnx.bak": lambda path: shutil.copy("out/h.onnx", path),
    "out/hard.onnx": lambda path: os.link("out/h.onnx", path),
    "out/text.json": lambda path: onnx.save(onnx.load("out/h.onnx", load_external_data=False), path),
    "above.onnx": _refer_from_above,
}


@pytest.mark.parametrize("other", OTHERS)
def test_data_that_another_model_uses_stays(other):
    store(1), OTHERS[other](other)
    for number in (2, 3):
        assert store(number) == os.path.join("out", "h.onnx.data_1")
        assert (number_of(), number_of(other)) == (number, 1)
    os.remove(other), store(4)
    assert (number_of(), listing()) == (4, PAIR)


def test_a_model_that_is_not_fetched_may_use_the_old_data():
    store(1), put("out/other.onnx", LFS_POINTER)
    before = Path("out/h.onnx.data").read_bytes()
    store(2)
    assert (number_of(), Path("out/h.onnx.data").read_bytes()) == (2, before)


def test_a_model_that_lost_its_data_is_not_given_anothers():
    store(1), os.rename("out/h.onnx", "out/old.onnx"), os.remove("out/h.onnx.data")
    store(2)
    assert listing() == ["h.onnx", "h.onnx.data_1", "old.onnx"]


def test_files_that_are_not_the_old_models_stay():
    store(1), put("out/h.onnx.data_1", b"a backup"), put("out/broken.onnx", b""), put("out/notes.json", b"")
    put("out/.onnxlint-pair-000000000000.list", b"notes.json\0../sources/1.data.onnx.data\0h.onnx.data_1")
    store(2)
    assert (number_of(), number_of(source(1))) == (2, 1)
    assert listing() == ["broken.onnx", *PAIR, "h.onnx.data_1", "notes.json"]


@pytest.mark.parametrize("name", ["h.bin", "h.json", ".onnxlint-h"])
def test_a_destination_of_any_name(name):
    for number in (1, 2):
        store(number, to=f"out/{name}")
        assert (number_of(f"out/{name}"), listing()) == (number, [name, f"{name}.data"])


def test_a_link_within_the_folder():
    store(1), link("out/latest.onnx", "out/h.onnx")
    store(2, to="out/latest.onnx")
    assert (number_of(), listing()) == (2, [*PAIR, "latest.onnx"]) and os.path.islink("out/latest.onnx")


def test_a_link_to_the_folder():
    store(1), link("alias", "out")
    store(2, to="alias/h.onnx")
    assert (number_of(), listing()) == (2, PAIR)


def test_a_link_into_another_folder_is_refused():
    store(1), link("h.onnx", "out/h.onnx")
    with pytest.raises(ModelError, match="a link into another folder"):
        store(2, to="h.onnx")
    assert (number_of(), listing()) == (1, PAIR)


def test_a_link_from_above_never_meets_the_old_weights():
    store(1), link("h.onnx", "out/h.onnx"), shutil.copy("out/h.onnx.data", "h.onnx.data")
    store(2)
    assert (number_of(), listing()) == (2, ["h.onnx", "h.onnx.data_1"])


def test_a_data_file_that_is_a_link_is_not_written_through():
    store(1), os.rename("out/h.onnx.data", "blob"), link("out/h.onnx.data", "blob")
    before = Path("blob").read_bytes()
    store(2)
    assert (number_of(), Path("blob").read_bytes()) == (2, before)


def test_a_fix_through_a_link_needs_its_data_beside_the_target_too():
    store(1), os.mkdir("new"), store(2, to="new/h.onnx"), link("new/link.onnx", "out/h.onnx")
    with open_model("new/h.onnx") as model, pytest.raises(ModelError, match="would not be found"):
        save(model, "new/link.onnx")
    assert number_of() == 1


def test_a_source_whose_data_changes_meanwhile():
    store(1)
    with pytest.raises(ModelError, match="changed after it was read"):
        store(2, progress=lambda done, total: done == total and put(f"{source(2)}.data", bytes(4096)))
    assert (number_of(), listing()) == (1, PAIR)


@posix_only
def test_the_data_file_keeps_its_mode():
    store(1), os.chmod("out/h.onnx.data", 0o600), store(2)
    assert stat.S_IMODE(os.stat("out/h.onnx.data").st_mode) == 0o600
