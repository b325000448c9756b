"""The stored tables are what the generator writes, and using them stays light."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

from onnxlint.targets import registry, tables
from scripts.targets import kernels, layout, tensorrt
from tests.support import CLEAN, ROOT, write
from tests.targets.support import real_runtime

SCRIPT = """
import sys
from onnxlint.ir.build import build
from onnxlint.model.model import open_model
from onnxlint.targets import placement, registry
from onnxlint.typecheck.checker import typecheck
with open_model(sys.argv[1]) as model:
    for name in registry.NAMES:
        placement.place(typecheck(build(model)), registry.load(name))
print(*{"numpy", "onnx", "onnxruntime"} & set(sys.modules))
"""


def test_placing_imports_no_heavy_library():
    command = [sys.executable, "-c", SCRIPT, write("m.onnx", CLEAN).resolve()]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split() == []


def test_an_unknown_name_opens_no_file():
    with pytest.raises(KeyError):
        registry.load("../ops/signatures")


@pytest.mark.parametrize("name", registry.NAMES)
def test_the_manual_names_the_version(name):
    assert registry.load(name).version in (ROOT / "docs/targets.md").read_text("utf-8")


def test_tensorrts_table_is_up_to_date():
    assert Path(tables.path_of("tensorrt")).read_text("utf-8") == layout.text(tensorrt.table())


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="other builds have other kernels")
def test_the_cpus_kernels_are_up_to_date():
    with real_runtime("ort-cpu") as oracle:
        listed = layout.packed({}, kernels.listed(oracle.describe()), {})
    assert listed["kernels"] == tables.read("ort-cpu")["kernels"]
