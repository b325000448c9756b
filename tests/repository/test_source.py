"""What is known of a variant's source, now and in the last version."""

import os
from contextlib import ExitStack

import numpy as np
import pytest

from onnxlint.analysis.interface.versions import FormerVariantSource, PreviousModelVersion
from onnxlint.model.model import open_model
from onnxlint.repository.previous import PreviousVersionLocation, open_previous_version
from onnxlint.repository.source import (
    SourceModelInfo,
    build_source_model_evidence,
    find_lost_source_model,
    open_source_model,
)
from tests.repository.family import committed
from tests.repository.trees import at, files
from tests.runtime.support import with_weights
from tests.support import model, write

SOURCE, VARIANT = "m.onnx", "m_fp16.onnx"
GONE, NO_WIDER = (
    FormerVariantSource(SOURCE, is_gone=True, is_by_name=True),
    FormerVariantSource(SOURCE, is_gone=False, is_by_name=True),
)

pytestmark = pytest.mark.usefixtures("repository")


def storing(**counts):
    """A model with so many numbers of each type."""
    weights = {type_: np.ones(count, type_) for type_, count in counts.items()}
    return with_weights("g (float[2] x) => (float[2] y) { y = Neg(x) }", **weights)


WIDE, HALF, OTHER_HALF = storing(float32=100), storing(float16=100), storing(float16=99)


def commit_and_change(before, after):
    for name, proto in zip((SOURCE, VARIANT), before, strict=True):
        if proto:
            write(name, proto)
    committed()
    for name, proto in zip((SOURCE, VARIANT), after, strict=True):
        if proto:
            write(name, proto)
        elif os.path.exists(name):
            os.remove(name)


def lost(name=VARIANT, old=None, **fields):
    revision = at()
    variant = SourceModelInfo(
        SOURCE if os.path.exists(SOURCE) else None,
        True,
        {},
        source_against=PreviousVersionLocation("HEAD", revision, SOURCE),
    )
    variant, against = variant._replace(**fields), PreviousVersionLocation("HEAD", old or revision, name)
    with ExitStack() as stack:
        opened = stack.enter_context(open_model(name))
        own = stack.enter_context(open_previous_version(against, opened, with_data=False, skip_pointers=False))
        return find_lost_source_model(variant, opened, open_source_model(variant, stack), against, own, stack)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((WIDE, HALF), (WIDE, HALF), None),
        ((WIDE, HALF), (WIDE, OTHER_HALF), None),
        ((WIDE, HALF), (None, HALF), GONE),
        ((WIDE, HALF), (HALF, HALF), NO_WIDER),
        ((WIDE, HALF), (WIDE, WIDE), NO_WIDER),
        ((HALF, HALF), (OTHER_HALF, HALF), None),
        ((None, HALF), (None, HALF), None),
        ((None, HALF), (WIDE, WIDE), None),
        ((WIDE, None), (None, HALF), None),
    ],
)
def test_a_source_is_lost_if_it_was_there_and_wider_and_is_not_now(before, after, expected):
    commit_and_change(before, after)
    assert lost() == expected


@pytest.mark.parametrize(
    ("source", "variant", "is_wider"),
    [
        (storing(float16=85, float32=15), HALF, True),
        (storing(float16=97, float32=3), HALF, False),
        (storing(float16=10, int64=100, int16=100), HALF, False),
        (HALF, storing(float16=50, int8=50), True),
        (HALF, storing(float16=50, bool=50), False),
        (storing(), HALF, True),
        (WIDE, storing(), False),
        (storing(), model("g (float16[2] x) => (float16[2] y) { y = Mul(x, x) }"), True),
        (model("g (float16[2] x) => (float16[2] y) { y = Mul(x, x) }"), storing(int8=4), True),
    ],
)
def test_a_models_width_is_that_of_its_weights_or_else_of_its_arithmetic(source, variant, is_wider):
    commit_and_change((storing(float64=1), storing(int8=1)), (source, variant))
    assert lost() == (None if is_wider else NO_WIDER)


def test_a_source_is_gone_only_if_its_name_or_the_key_made_it_one():
    commit_and_change((WIDE, HALF), (None, HALF))
    assert lost(is_by_name=False) is lost(old=HALF.SerializeToString()) is None
    assert lost(missing="full.onnx") == FormerVariantSource("full.onnx", is_gone=True, is_by_name=False)
    os.rename(VARIANT, "n_fp16.onnx")
    assert lost("n_fp16.onnx") == GONE


def test_a_source_that_cannot_be_read_or_has_no_history_is_not_lost():
    commit_and_change((WIDE, HALF), (HALF, HALF))
    assert lost(source_against=None) is lost(source_against=PreviousVersionLocation("old", "gone.onnx")) is None
    files(SOURCE)
    assert lost() is None


@pytest.mark.parametrize(("status", "expected"), [(None, False), ("changed", False), ("unchanged", True)])
def test_the_evidence_tells_what_has_changed_of_the_two(status, expected):
    write(SOURCE, WIDE)
    variant = SourceModelInfo(SOURCE, True, {}, source_against=PreviousVersionLocation("old", HALF.SerializeToString()))
    own = status and PreviousModelVersion("old", status)
    with ExitStack() as stack:
        source = build_source_model_evidence(variant, open_source_model(variant, stack), own, stack)
        assert (source.is_variant_unchanged, source.previous().status) == (expected, "changed")
        assert build_source_model_evidence(variant, None, own, stack).previous() is None
