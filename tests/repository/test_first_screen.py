"""A review's page says at its top whether the change is safe, what has changed, and what to do."""

import pytest

from tests.repository.family import GATE, export, export_all
from tests.support import onnxlint_cli

pytestmark = pytest.mark.parametrize("form", ["html", "markdown"])


def page(form, *flags):
    return onnxlint_cli(*flags or GATE, f"--output-format={form}").out.split("</style>")[-1]


def heading(text):
    return text.strip().splitlines()[0]


def test_stale_variants_come_with_their_source_and_the_way_out(family, form):
    export("m.onnx", checkpoint=1)
    text = page(form)
    assert "2 of 3 models failed" in heading(text)
    parts = ["it stayed as it was", "make it again", "outputs moved", "FAILED: reference", "Passed: ", "--accept"]
    assert sorted(parts, key=text.index) == parts


def test_a_pass_is_told_from_one_with_accepted_findings(family, form):
    export_all(checkpoint=1)
    text = page(form)
    assert heading(text).removesuffix("</h1>").endswith("all 3 models passed")
    assert "types, load, run, last-version by all; rounding, reference by m_fp16.onnx and 1 more" in text
    export_all(checkpoint=1, opset=19)
    assert "all 3 models failed" in heading(page(form))
    onnxlint_cli(*GATE, "--accept")
    assert "all 3 models passed, with accepted findings" in heading(page(form))


def test_a_skipped_check_is_no_pass(family, form):
    export_all(checkpoint=1)
    assert "nothing failed, but 1 of 3 models had checks skipped" in heading(page(form, "--against", "HEAD"))
