import pytest

from onnxlint.evaluate.explain.search import ErrorSourceSearch, find_earliest_bad_value
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.run import EXACT
from tests.evaluate.support import evaluator_of, graph, sample, value

PLAIN = "g (float[1] x) => (float[1] y) { y = Neg(x) }"


def sites_of(evaluator=None, asked=None, **losses):
    """Sites whose losses add up."""

    def run_with(some):
        if asked is not None:
            asked.append(some)
        return Verdict(error=sum(losses[site] for site in some))

    return ErrorSourceSearch(evaluator or evaluator_of(graph(PLAIN)), run_with)


def causes(sites, suspects, *explains):
    return [
        (group, "".join(among))
        for (group,), among in sites.find_harmful_groups(suspects, 2, lambda site, _: [site], *explains)
    ]


def test_each_set_of_sites_is_run_once():
    asked = []
    sites = sites_of(asked=asked, a=1, b=2)
    assert (sites.error_with_rounding_only_at("ab"), sites.error_with_rounding_only_at("ba"), len(asked)) == (3, 3, 1)


@pytest.mark.parametrize(("threshold", "first"), [(0, "a"), (1, "c"), (2, "d"), (9, "d")])
def test_the_first_harmful_site_takes_all_before_it_past_the_threshold(threshold, first):
    assert sites_of(a=1, b=0, c=1, d=1).bisect_first_harmful_site("abcd", threshold) == first


def test_causes_are_taken_out_until_the_rest_is_within_the_threshold():
    assert causes(sites_of(a=2, b=3, c=3), "abc") == [("b", "abc"), ("c", "ac")]


def test_what_a_cause_explains_is_no_new_one_and_nothing_is_run_for_no_sites():
    asked = []
    assert causes(sites_of(asked=asked, a=3, b=3), "ab", lambda site: "ab") == [("a", "ab")] and all(asked)


def test_without_budget_only_the_first_cause_is_found():
    evaluator = evaluator_of(graph(PLAIN))
    evaluator.record_input_size(10**6)
    exact = evaluator.run_exact_baseline([sample(x=[1.0])])
    while evaluator.has_search_runs_left:
        evaluator.run_and_judge(exact, EXACT)
    assert causes(sites_of(evaluator, a=3, b=3), "ab") == [("a", "ab")]


@pytest.mark.parametrize(
    ("length", "first", "most_runs"), [(17, 1, 1), (17, 17, 1), (18, 1, 2), (41, 41, 1), (250, 123, 2), (250, 249, 2)]
)
def test_the_earliest_bad_value_is_found_in_few_runs_of_few_values(length, first, most_runs):
    typing, asked = (
        graph(
            f"g (float[1] v0) => (float[1] v{length}) {{ {' '.join(f'v{n + 1} = Neg(v{n})' for n in range(length))} }}"
        ),
        [],
    )

    def bad_among(values):
        asked.append(len(values))
        return [each for each in values if int(each.name[1:]) >= first]

    visible = [value(typing, f"v{n + 1}") for n in range(length)]
    assert find_earliest_bad_value(typing.program, visible[-1], visible, bad_among).name == f"v{first}"
    assert len(asked) <= most_runs and max(asked) <= 16
