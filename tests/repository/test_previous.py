"""The version that a model is compared with: under its own name or a former one, with its data or without."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxlint.model.errors import ModelError
from onnxlint.model.model import model_from_bytes, open_model
from onnxlint.repository.previous import PreviousVersionLocation, open_previous_version, require_files_match_dvc
from onnxlint.repository.renames import content_similarity, hash_nodes_and_tensors
from onnxlint.repository.revision import Revision
from tests.programs import git
from tests.repository.family import committed
from tests.repository.support import BREAKING, OLD, RETRAINED
from tests.repository.trees import at, dvc_add, dvc_stub, files, lfs_add
from tests.runtime.support import with_weights
from tests.samples import POINTER, write_text, write_with_data
from tests.support import CLEAN, model, write

pytestmark = pytest.mark.usefixtures("repository")


def previous(path="m.onnx", source=None, *, skip_pointers=False):
    with open_model(path) as opened:
        against = PreviousVersionLocation("HEAD", at() if source is None else source, path)
        with open_previous_version(against, opened, with_data=False, skip_pointers=skip_pointers) as found:
            return found


def test_a_file_or_bytes_may_stand_for_the_last_version():
    write("m.onnx", OLD)
    sources = [str(write("same.onnx", OLD)), OLD.SerializeToString(), BREAKING.SerializeToString()]
    assert [previous(source=source).status for source in sources] == ["unchanged", "unchanged", "changed"]


@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("b", "a"), ("a", "bytes"), ("bytes", "a")])
def test_two_equal_graphs_are_not_called_unchanged_if_one_lacks_its_data(old, new):
    write_with_data("a/m.onnx", "w")
    write_with_data("b/m.onnx", "w").unlink()
    data = Path("a/m.onnx").read_bytes()
    with open_model(f"{new}/m.onnx" if new != "bytes" else "a/m.onnx") as opened:
        against = PreviousVersionLocation("old", data if old == "bytes" else f"{old}/m.onnx")
        current = model_from_bytes(data) if new == "bytes" else opened
        with open_previous_version(against, current, with_data=False, skip_pointers=False) as found:
            assert found.status == "changed"


def test_two_equal_graphs_differ_by_their_data():
    write_with_data("m.onnx", "w")
    old = write_with_data("old/m.onnx", "w")
    assert previous(source="old/m.onnx").status == "unchanged"
    old.write_bytes(bytes(256))
    assert previous(source="old/m.onnx").status == "changed"


def test_a_model_is_unchanged_while_its_bytes_and_its_datas_are():
    data = write_with_data("m.onnx", "w")
    committed()
    os.utime(data, (0, 0))
    assert previous().status == "unchanged"
    data.write_bytes(bytes(256))
    assert previous()[1:4] == ("changed", None, None)


def test_git_speaks_only_of_the_model_that_lies_at_the_name():
    write("m.onnx", OLD)
    committed()
    os.utime(".git/index", (2**31 - 1,) * 2)  # or git distrusts the entries that are as young as the index
    with open_model(str(write("other.onnx", BREAKING))) as elsewhere:
        for new in (elsewhere, model_from_bytes(BREAKING.SerializeToString())):
            with open_previous_version(
                PreviousVersionLocation("HEAD", at(), "m.onnx"), new, with_data=False, skip_pointers=False
            ) as found:
                assert found.status == "changed"


def test_an_old_file_that_cannot_be_read_is_an_error_unless_it_is_a_skipped_pointer():
    write("m.onnx", OLD)
    files("pointer.onnx", text=POINTER)
    files("empty.onnx")
    assert previous(source="pointer.onnx", skip_pointers=True).status == "not-compared"
    with pytest.raises(ModelError, match="HEAD: the version there is a Git LFS pointer"):
        previous(source="pointer.onnx")
    with pytest.raises(ModelError, match="HEAD: that file is empty"):
        previous(source="empty.onnx", skip_pointers=True)


def test_a_commit_that_cannot_be_read_is_an_error():
    write("m.onnx", OLD)
    with pytest.raises(ModelError, match=r"its submodule lacks; run `git fetch origin 1{40}`"):
        previous(source=Revision(os.getcwd(), "1" * 40, is_fetched=False))
    with pytest.raises(ModelError, match="HEAD: git says"):
        previous(source=Revision(os.getcwd(), "1" * 40))


def test_a_model_is_unchanged_if_either_parent_of_a_merge_has_it_with_its_data():
    write("m.onnx", CLEAN)
    ours = committed()
    data = write_with_data("m.onnx", "w")
    write_with_data("n.onnx", "v")
    theirs = committed()
    git("reset", "--soft", ours)
    revision = at()
    revision.merged = [at(ours), at(theirs)]
    assert previous(source=revision).status == "unchanged"
    data.write_bytes(bytes(256))
    write("n.onnx", CLEAN)
    write("o.onnx", CLEAN)
    revision = at()
    revision.merged = [at(theirs)]
    assert [previous(name, revision).status for name in ("m.onnx", "n.onnx", "o.onnx")] == ["changed", "new", "new"]


def test_a_missing_data_file_is_no_change_and_one_that_git_lacks_is_not_compared():
    write_with_data("a/m.onnx", "w")
    uncommitted = write_with_data("b/m.onnx", "w")
    write_text("b/.gitignore", "w")
    committed()
    os.remove("a/w")
    assert previous("a/m.onnx").status == "unchanged"
    assert f"`{uncommitted.name}` was not committed" in previous("b/m.onnx").reason
    in_memory = model_from_bytes(Path("b/m.onnx").read_bytes())
    with open_previous_version(
        PreviousVersionLocation("HEAD", at(), "b/m.onnx"), in_memory, with_data=False, skip_pointers=False
    ) as found:
        assert (found.status, found.former_path) == ("unchanged", None)


def test_a_moved_model_is_compared_with_the_data_at_its_old_place():
    write_with_data("a/m.onnx", "w")
    write_text("b/w", "x" * 256)
    committed()
    shutil.move("a/m.onnx", "b/m.onnx")
    assert previous("b/m.onnx")[1:4] == ("changed", None, "a/m.onnx")


@pytest.mark.parametrize("store", ["git", "lfs"])
@pytest.mark.parametrize("with_data", [False, True])
def test_the_old_data_is_at_hand_only_if_it_is_asked_for(store, with_data):
    old = write_with_data("m.onnx", "w").read_bytes()
    for name in ("m.onnx", "w") if store == "lfs" else ():
        lfs_add(name)
    committed()
    write_with_data("m.onnx", "w", scale="double").write_bytes(bytes(256))
    with open_model("m.onnx") as new, open_previous_version(PreviousVersionLocation("HEAD", at(), "m.onnx"), new, with_data=with_data, skip_pointers=False) as found:  # fmt: skip
        file = found.typing.program.model.find_data_file("w")
        assert (file and Path(file.path).read_bytes()) == (old if with_data else None)
    assert not list(Path(".git").glob("lfs/**/w"))


def test_old_data_that_was_never_committed_is_missing_from_the_old_version():
    write_with_data("m.onnx", "w").unlink()
    committed()
    write("m.onnx", CLEAN)
    with open_model("m.onnx") as new, open_previous_version(PreviousVersionLocation("HEAD", at(), "m.onnx"), new, with_data=True, skip_pointers=False) as found:  # fmt: skip
        assert found.typing.program.model.find_data_file("w").problem


def test_a_text_form_is_compared_as_text_and_found_again_in_a_store():
    text = onnx.printer.to_text(model(CLEAN))
    lfs_add(write_text("m.onnxtxt", text))
    committed()
    write_text("m.onnxtxt", text)
    assert previous("m.onnxtxt")[1:4] == ("unchanged", None, None)
    os.remove("m.onnxtxt")
    write_text("n.onnxtxt", text.replace("0.5", "0.25"))
    assert previous("n.onnxtxt")[1:4] == ("changed", None, "m.onnxtxt")


def test_an_ignored_model_is_new_only_if_dvc_tracks_it():
    write_text(".gitignore", "*.onnx")
    committed()
    write("m.onnx", OLD)
    dvc_add(write("tracked.onnx", OLD))
    assert [previous(name).status for name in ("m.onnx", "tracked.onnx")] == ["not-compared", "new"]


@pytest.mark.parametrize(
    ("name", "words"), [("m.onnx", "^is not the file"), ("w", r"^needs \S*w, which"), ("source.onnx", "^needs source")]
)
def test_each_file_that_a_check_reads_has_to_be_the_one_that_dvc_recorded(name, words):
    write_with_data("m.onnx", "w")
    dvc_stub(write("source.onnx", CLEAN) and name, "0" * 32)
    with open_model("m.onnx") as opened:
        require_files_match_dvc(PreviousVersionLocation("old", "old.onnx"), opened, "source.onnx")
        require_files_match_dvc(
            PreviousVersionLocation("HEAD", at()), model_from_bytes(Path("m.onnx").read_bytes()), None
        )
        with pytest.raises(ModelError, match=words):
            require_files_match_dvc(PreviousVersionLocation("HEAD", at()), opened, "source.onnx")


def test_a_data_file_that_is_only_a_pointer_is_left_to_its_own_finding():
    write_with_data("m.onnx", "w").write_text(POINTER)
    dvc_stub("w", "0" * 32)
    with open_model("m.onnx") as opened:
        require_files_match_dvc(PreviousVersionLocation("HEAD", at()), opened, None)


def tables(*seeds):
    """A model that is nearly all weights, one for each seed."""
    weights = {f"w{n}": np.random.default_rng(seed).random(512, np.float32) for n, seed in enumerate(seeds)}
    return with_weights(f"g () => (float[512] y) {{ y = Sum({', '.join(weights)}) }}", **weights)


@pytest.mark.parametrize(
    ("new", "former"),
    [((1, 2, 3, 0, 0), "a.onnx"), ((1, 2, 0, 0, 0), None), ((1, 2, 3, 6, 7), "b.onnx"), ((1, 2), None)],
)
def test_a_rename_keeps_most_of_the_deleted_model_that_it_is_most_like(new, former):
    write("a.onnx", tables(1, 2, 3, 4, 5))
    write("b.onnx", tables(1, 2, 8, 6, 7))
    write("backup.bin", tables(*new))
    files("corrupt.onnx", text="text")
    committed()
    git("rm", "a.onnx", "b.onnx", "backup.bin", "corrupt.onnx")
    write("corrupt/corrupt.onnx", tables(*new))
    assert previous("corrupt/corrupt.onnx").former_path == former


def test_among_many_models_that_are_alike_each_is_found_by_its_name():
    for number in range(20):
        write(f"old/{number:02}.onnx", OLD)
    committed()
    shutil.rmtree("old")
    write("new/19.onnx", BREAKING)
    write("other.onnx", RETRAINED)
    write("v09.onnx", BREAKING)
    found = [previous(name).former_path for name in ("new/19.onnx", "v09.onnx", "other.onnx")]
    assert found == ["old/19.onnx", "old/09.onnx", None]


def test_a_renamed_model_is_known_by_its_checksum_where_the_content_was_not_fetched():
    lfs_add(write("a.onnx", OLD)).unlink()
    committed()
    os.remove("a.onnx")
    write("same.onnx", OLD)
    write("other.onnx", BREAKING)
    assert previous("same.onnx")[1:4] == ("unchanged", None, "a.onnx")
    assert "unless it is a.onnx renamed" in previous("other.onnx").reason


def alike(first, second):
    return content_similarity(
        *(hash_nodes_and_tensors(model_from_bytes(each.SerializeToString())) for each in (first, second))
    )


def test_weights_are_told_apart_by_their_middle_and_external_ones_by_their_name():
    def padded(seed):
        table = np.random.default_rng(seed).random((16, 64), np.float32)
        table[:6] = 0
        return with_weights("g () => (float[16, 64] y) { y = Neg(w) }", w=table)

    assert alike(padded(0), padded(1)) < 0.1
    write_with_data("a.onnx", "a.data")
    write_with_data("b.onnx", "b.data")
    assert alike(*(onnx.load(name, load_external_data=False) for name in ("a.onnx", "b.onnx"))) == 1
    assert 0.5 < alike(model(CLEAN), model(CLEAN.replace("0.5", "0.25"))) < 1
    assert content_similarity(Counter(), Counter()) == 0
