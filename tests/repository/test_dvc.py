"""`--against` for models that DVC keeps out of git. The files here have the form that DVC 3 gives them."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.programs import commit
from tests.repository.support import BREAKING, BROKEN, NEW, NOT_COMPARED, OLD, UNCHANGED, verdicts
from tests.samples import write_text
from tests.support import write


def cache(data, suffix=""):
    md5 = hashlib.md5(data).hexdigest() + suffix
    path = write_text(f"store/files/md5/{md5[:2]}/{md5[2:]}", "")
    path.write_bytes(data)
    return md5


@pytest.fixture(params=["file", "folder", "stage"])
def tracked(request, repository):
    write_text(".dvc/config", "[cache]\n    dir = ../store\n")
    write_text(".gitignore", "/store\n" + ("/out" if request.param == "folder" else "*.onnx"))
    commit(".")
    md5 = cache(write("out/small/m.onnx", OLD).read_bytes())
    if request.param == "file":
        write_text("out/small/m.onnx.dvc", f"outs:\n- md5: {md5}\n  path: m.onnx\n")
    elif request.param == "folder":
        listing = cache(json.dumps([{"md5": md5, "relpath": "small/m.onnx"}]).encode(), ".dir")
        write_text("out.dvc", f"outs:\n- md5: {listing}\n  path: out\n")
    else:
        write_text("dvc.yaml", "stages:\n  export:\n    foreach: [large, small]\n    do:\n      wdir: out/${item}")
        stages = {
            f"export@{item}": {"outs": [{"path": "m.onnx", "md5": id_}]}
            for item, id_ in (("large", "0" * 32), ("small", md5))
        }
        write_text("dvc.lock", json.dumps({"stages": stages}))
    commit(".")


def test_the_old_version_comes_from_the_cache_or_is_said_to_be_missing(tracked):
    [name] = verdicts()
    assert (verdicts(), verdicts(against="HEAD~1")) == ({name: UNCHANGED}, {name: NEW})
    write(Path(name), BREAKING)
    assert verdicts() == {name: BROKEN}
    shutil.rmtree("store")
    assert verdicts() == {name: NOT_COMPARED}


def test_the_checksum_shows_a_model_to_be_unchanged_with_no_cache(repository):
    write_text(".dvc/config", "")
    write_text(".gitignore", "*.onnx")
    md5 = hashlib.md5(write("m.onnx", OLD).read_bytes()).hexdigest()
    write_text("m.onnx.dvc", f"outs:\n- md5: {md5}\n  path: m.onnx\n")
    commit(".")
    assert verdicts() == {"m.onnx": UNCHANGED}


def test_the_clones_own_config_says_where_the_cache_is(tracked):
    write_text(".dvc/config", "[cache]\n    dir = ../elsewhere\n")
    write_text(".dvc/config.local", "[cache]\n    dir = ../store\n")
    write("out/small/m.onnx", BREAKING)
    assert verdicts() == {"out/small/m.onnx": BROKEN}
