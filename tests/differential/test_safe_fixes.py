"""A quick run of what `python -m tests.differential` does at length."""

import pytest

from tests.differential import judge, metamorphic


def test_no_safe_fix_is_far_off_where_casting_up_is_right():
    survey = judge.survey(range(120))
    assert survey.lines("wrong", "interface_changed", "not_idempotent", "missed", "exceptions") == []
    assert survey.repaired_share >= 0.88


@pytest.mark.parametrize("seeds", [range(15), range(15, 30)], ids=str)
def test_the_same_graph_gets_the_same_verdict(seeds):
    assert metamorphic.differences(seeds) == []
