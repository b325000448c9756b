"""Which entries a baseline takes, keeps and drops, and which problems they hide."""

import json
from pathlib import Path

import pytest

from onnxlint.report.context import fingerprint, fingerprint_of_key
from onnxlint.report.finding import Finding, FindingDetails
from onnxlint.report.results import FileReport
from onnxlint.repository.baseline import DEFAULT_NAME, Baseline, baseline_path
from onnxlint.repository.config import Config
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.known import BaselineMatcher
from onnxlint.rules.base import Diagnostic, RuleOptions
from onnxlint.rules.lint import Problem, lint
from onnxlint.rules.registry import RULES
from tests.programs import git
from tests.repository.family import committed
from tests.repository.trees import files, posix
from tests.runtime.support import typed
from tests.samples import write_text
from tests.support import CLEAN, FAULTY

KNOWN = "known.json"
LASTING = {"path": "m.onnx", "rule": "mixed-float", "severity": "warning", "fingerprint": "a"}
OLD_CHANGE = LASTING | {"rule": "interface-changed"}  # as written before entries said from what to what
STEP = {"from": "1", "to": "2"}
CHANGE = OLD_CHANGE | STEP
MISMATCH = LASTING | STEP | {"rule": "reference-mismatch", "error": 0.5}


def text_of(*entries):
    return json.dumps({"version": 1, "findings": entries})


def baseline(*entries):
    return Baseline(KNOWN, text_of(*entries).encode())


def finding(fingerprint="a", origin=None, **details):
    unplaced = dict.fromkeys(("node", "node_index", "op", "fix"))
    return Finding(rule="mixed-float", severity="warning", message="", graph=(), origin=origin, fingerprint=fingerprint, _details=FindingDetails(**details), **unplaced)  # fmt: skip


def test_the_baseline_is_the_configured_one_or_at_the_root_of_the_models_repository():
    files("clone/.git/HEAD", "clone/models/m.onnx")
    config = Config("ci/.onnxlint.yaml")
    found = [
        baseline_path(config._replace(baseline=KNOWN), "clone/models/m.onnx"),
        baseline_path(config, "clone/models/m.onnx"),
        baseline_path(config, "m.onnx"),
        baseline_path(Config(), "m.onnx"),
    ]
    assert posix(found) == [KNOWN, f"clone/{DEFAULT_NAME}", f"ci/{DEFAULT_NAME}", DEFAULT_NAME]


@pytest.mark.parametrize(("text", "words"), [(None, "does not exist"), ("", "it is empty")])
def test_a_missing_or_empty_file_will_do_only_where_it_is_to_be_made(text, words):
    if text is not None:
        write_text(KNOWN, text)
    assert Baseline.read(KNOWN, may_be_missing=True).entries == {}
    with pytest.raises(SettingsError, match=words):
        Baseline.read(KNOWN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "it is not JSON"),
        ("<<<<<<< HEAD\n{}", "merge conflict"),
        ("[]", "needs `version` 1"),
        ('{"version": 0, "findings": []}', "needs `version` 1"),
        ('{"version": "2", "findings": []}', "needs `version` 1"),
        ('{"version": 1, "findings": {}}', "needs `version` 1"),
        ('{"version": 2}', "upgrade onnxlint"),
        (text_of(LASTING, "text"), "finding 2 needs the strings path"),
        (text_of(LASTING | {"rule": 3}), "needs the strings path"),
        (text_of(LASTING | {"severity": "note"}), "needs a severity"),
        (text_of(LASTING | {"context": {"source": "", "readers": ["Mul", 3]}}), "has a `context`"),
        (text_of(LASTING | {"from": "1"}), "`from` and `to`, or neither"),
        (text_of(LASTING | {"to": "2"}), "`from` and `to`, or neither"),
        (text_of(LASTING | {"error": "0.5"}), "no number"),
    ],
)
def test_a_damaged_baseline_is_refused_with_its_cause(text, words):
    with pytest.raises(SettingsError, match=words):
        Baseline.read(str(write_text(KNOWN, text)))


def test_a_folder_is_no_baseline():
    with pytest.raises(SettingsError, match="is not a file"):
        Baseline.read(".", may_be_missing=True)


def test_a_baseline_that_cannot_be_written_says_why():
    files("ci")
    with pytest.raises(SettingsError, match=r"cannot be written: [A-Z][^[]+$"):
        Baseline(f"ci/{KNOWN}", b"").write()


@pytest.mark.parametrize(
    ("before", "after", "is_lost"),
    [
        ([LASTING], [LASTING], False),
        ([LASTING], [], True),
        ([LASTING], [LASTING, MISMATCH], False),
        ([LASTING], [LASTING | {"severity": "error"}], True),
        ([MISMATCH], [MISMATCH | {"error": 0.1}], True),
        ([CHANGE], [], False),
        ([LASTING | STEP], [], False),
        ([OLD_CHANGE], [], False),
        ([OLD_CHANGE | {"origin": "reference.x"}], [], True),
    ],
)
def test_a_model_loses_its_excuse_only_with_the_entry_of_a_lasting_finding(before, after, is_lost):
    assert posix(baseline(*before).models_with_dropped_entries(baseline(*after))) == ["m.onnx"] * is_lost


@pytest.mark.parametrize(
    ("entry", "report", "stays"),
    [
        (LASTING, {}, False),
        (LASTING, {"error": "is empty"}, True),
        (LASTING, {"skipped": "is a pointer"}, True),
        (LASTING | {"rule": "scalar-upcast"}, {}, True),
        (CHANGE, {}, True),
        (CHANGE, {"changes": "compared"}, False),
    ],
)
def test_recording_replaces_only_the_entries_that_the_run_could_judge(entry, report, stays):
    files("m.onnx")
    known = baseline(entry, entry | {"path": "gone.onnx"})
    known.replace_entries_with_findings(
        [FileReport("m.onnx", **report)], lambda path: {"mixed-float", "interface-changed"}
    )
    assert (known.entries_for_model("m.onnx"), known.entries_for_model("gone.onnx")) == ([entry] * stays, [])


@pytest.mark.parametrize(("entry", "stays"), [(LASTING, False), (LASTING | {"fingerprint": "b"}, True), (CHANGE, True)])
def test_accepting_replaces_only_the_entry_of_the_same_lasting_finding(entry, stays):
    known = baseline(entry)
    known.accept_findings("m.onnx", [finding(change=("2", "3"), error=0.123456)])
    *earlier, new = known.entries_for_model("m.onnx")
    assert known.is_edited and earlier == [entry] * stays
    assert (new["from"], new["to"], new["error"]) == ("2", "3", 0.123)


def test_entries_are_written_by_origin_and_with_no_more_than_their_findings_say():
    known = Baseline(KNOWN, b"")
    known.accept_findings("m.onnx", [finding("a", "y"), finding("b", "x"), finding("c")])
    assert known.write() == 3
    text = Path(KNOWN).read_text()
    assert [entry["origin"] for entry in Baseline.read(KNOWN).entries_for_model("m.onnx")] == [None, "x", "y"]
    assert text.startswith('{\n  "version"') and '"from"' not in text and '"error"' not in text


@pytest.mark.parametrize(
    ("entries", "merged", "left"),
    [
        ([CHANGE], [CHANGE], []),
        ([CHANGE], [CHANGE | {"to": "3"}], [CHANGE]),
        ([CHANGE, MISMATCH, OLD_CHANGE], [CHANGE, MISMATCH, OLD_CHANGE], [MISMATCH, OLD_CHANGE]),
    ],
)
def test_only_the_changes_that_the_main_branch_has_are_dropped(repository, entries, merged, left):
    git("checkout", "-b", "main")
    write_text(f"ci/{KNOWN}", text_of(*merged))
    committed()
    known = Baseline(f"ci/{KNOWN}", text_of(*entries).encode())
    known.drop_change_entries_already_on_main()
    assert (known.entries_for_model("ci/m.onnx"), known.is_edited) == (left, left != entries)


def test_nothing_is_dropped_outside_a_repository(plain_git):
    known = baseline(CHANGE)
    known.drop_change_entries_already_on_main()
    assert known.entries_for_model("m.onnx") == [CHANGE]


def hides(entries, rule="interface-changed", **fields):
    """Whether entries hide a problem at `scale`. They have its rule and its fingerprint unless they say otherwise."""
    program = typed(CLEAN).program
    problem = Problem(RULES[rule], Diagnostic("", program.main, origin=program.main.values["scale"], **fields))
    own = {"rule": rule, "severity": "warning", "fingerprint": fingerprint(problem)}
    return BaselineMatcher([own | entry for entry in entries], program.model).is_in_baseline(problem)


@pytest.mark.parametrize(
    ("entry", "fields", "expected"),
    [
        ({}, {}, True),
        ({"fingerprint": "other"}, {}, False),
        ({}, {"severity": "error"}, False),
        ({"severity": "error"}, {}, True),
        ({"context": {"source": "float32[] = 0.5", "readers": ["Mul"]}}, {}, True),
        ({"context": {"source": "input", "readers": ["Mul"]}}, {}, False),
        (STEP, {}, False),
        ({"error": 0.2}, {}, False),
        ({"error": 0.2}, {"error": 0.2, "change": ("1", "2")}, False),
    ],
)
def test_an_entry_hides_only_the_very_problem_that_it_was_written_for(entry, fields, expected):
    assert hides([entry], **fields) == expected


@pytest.mark.parametrize(
    ("accepted", "now", "expected"),
    [(0.2, 0.28, True), (0.2, 0.15, True), (0.2, 0.4, False), (0.2, 0.1, False), (0, 8e-5, True), (0, 3e-4, False)],
)
def test_an_accepted_error_is_hidden_while_it_has_about_its_size(accepted, now, expected):
    assert hides([{"error": accepted}], error=now) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [("ac", True), ("bc ab", True), ("ab", False), ("bc", False), ("ab dc", False), ("ab ba", False)],
)
def test_a_change_is_hidden_if_accepted_steps_lead_all_the_way(steps, expected):
    entries = [{"from": before, "to": after} for before, after in steps.split()]
    assert hides([*entries, {"fingerprint": "other"}], change=("a", "c")) == expected
    assert not hides([entry | {"rule": "opset-raised"} for entry in entries], change=("a", "c"))


def test_the_entries_of_earlier_releases_still_count():
    assert hides([{"fingerprint": fingerprint_of_key(("precision-loss", "scale", ""))}], "reference-mismatch")
    assert hides(
        [{"fingerprint": fingerprint_of_key(("interface-changed", "x", "type"))}],
        former_keys=[("x", "type")],
        aspect="new",
    )


@pytest.mark.parametrize(
    ("context", "expected"), [({}, True), ({"context": {"source": "input", "readers": []}}, False)]
)
def test_only_an_entry_from_before_contexts_may_name_another_operand_of_a_clash(context, expected):
    model = typed(FAULTY).program.model
    [problem] = lint(model, (), RuleOptions(), lambda problem: False).problems
    entries = [
        LASTING | {"severity": severity, "fingerprint": fingerprint_of_key(("mixed-float", "x", ""))} | context
        for severity in ("warning", "error")
    ]
    assert BaselineMatcher(entries, model).is_in_baseline(problem) == expected
