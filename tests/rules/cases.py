"""Each rule's tests are two tables: models that must fire, and near misses that must not."""

import onnx
import pytest

import onnxlint
from tests.support import model


def table(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def as_model(source):
    return source if isinstance(source, onnx.ModelProto) else model(source)


def found(source, **options):
    return [(finding.rule, finding.origin) for finding in onnxlint.check(as_model(source), **options).findings]


def only(source, **options):
    (finding,) = onnxlint.check(as_model(source), **options).findings
    return finding


def assert_fires(rule, case, **options):
    """A case is a model, the origin, and the kind of fix."""
    source, origin, fix = case
    finding = only(source, **options)
    assert (finding.rule, finding.origin, finding.fix) == (rule, origin, fix)
    if fix:
        result = onnxlint.fix(as_model(source), unsafe=fix == "unsafe", **options)
        assert result.ok and result.changed, str(result)
