"""The stored tables are what the generator writes."""

import platform
import sys
from pathlib import Path

import pytest

from onnxlint.analysis.targets import registry, tables
from scripts.targets import kernels, layout, tensorrt
from tests.support import ROOT
from tests.targets.support import node_placements, real_runtime


def test_an_unknown_name_opens_no_file():
    with pytest.raises(KeyError):
        registry.load("../ops/signatures")


@pytest.mark.parametrize("name", registry.NAMES)
def test_the_manual_names_the_version(name):
    assert registry.load(name).version in (ROOT / "docs/targets.md").read_text("utf-8")


def test_tensorrts_table_is_up_to_date():
    assert Path(tables.table_path("tensorrt")).read_text("utf-8") == layout.text(tensorrt.table())


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="other builds have other kernels")
def test_the_cpus_kernels_are_up_to_date():
    with real_runtime("ort-cpu") as oracle:
        listed = layout.packed({}, kernels.listed(oracle.describe()), {})
    assert listed["kernels"] == tables.read_table("ort-cpu")["kernels"]


def test_the_web_keeps_a_kernel_of_which_it_lacks_one_type():
    text = 'g ({0}[2] x) => ({0}[2] y) {{ y = BitShift<direction = "LEFT">(x, x) }}'
    assert [node_placements("ort-web", text.format(type_)) for type_ in ("uint8", "uint16")] == [
        {},
        {"y": "refused at load"},
    ]


def test_the_web_refuses_an_input_that_javascript_has_no_array_for():
    assert [
        registry.load("ort-web").decision_for_model_io_type(type_).where.is_refusal for type_ in ("int4", "int2")
    ] == [
        False,
        True,
    ]
