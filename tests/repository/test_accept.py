"""`--accept`, and the one change or the one mismatch that an entry hides."""

import json
import os
from pathlib import Path

import pytest

import onnxlint
from tests.programs import git
from tests.repository.family import GATE, accept, as_hook, changed, committed, export, export_all, staged
from tests.samples import UPCAST, write_text
from tests.support import FAULTY, model, onnxlint_cli, write

BASELINE = Path(".onnxlint-baseline.json")
# What the release 0a9c83f wrote for a renamed output that a variant had not followed.
RELEASED = Path(__file__).with_name("released_baseline.json")


def output(name):
    return {"edits": {" y": f" {name}"}}


def entries():
    return [(entry["path"], entry["rule"]) for entry in json.loads(BASELINE.read_text())["findings"]]


def test_one_change_is_told_once_and_accepted_once(store):
    export_all("my models/")
    committed()
    export_all("my models/", **output("scores"))
    git("add", "--all")
    stopped = as_hook()
    assert stopped.status == 1 and stopped.out.count("[interface-changed]") == 1 and len(stopped.out.splitlines()) < 16
    accepted = accept(stopped)
    assert accepted.status == 0 and "git add .onnxlint-baseline.json" in accepted.err
    assert "would leave .onnxlint-baseline.json behind" in as_hook().err
    assert not any(staged().values())
    assert onnxlint.check("my models/m.onnx", against="HEAD", config=True).ok
    committed()
    export_all("my models/", **output("logits"))
    assert all(rules == ["interface-changed"] for rules in staged().values())


def test_an_entry_knows_where_the_change_began(family):
    export("m.onnx", opset=20)
    accept(onnxlint_cli(*GATE))
    export("m.onnx", opset=19)
    committed()
    export("m.onnx", opset=20)
    assert changed()["m.onnx"] == ["opset-raised"]


def test_the_steps_of_a_branch_add_up_and_are_dropped_once_merged(family):
    write("old.onnx", UPCAST)
    onnxlint_cli("--accept")
    committed()
    git("checkout", "-b", "topic")
    for opset in (19, 20):
        export("m.onnx", opset=opset)
        assert accept(onnxlint_cli(*GATE)).status == 0
        committed()
    assert onnxlint_cli("--against", "main").status == 0
    assert entries() == [("m.onnx", "opset-raised")] * 2 + [("old.onnx", "scalar-upcast")]
    git("checkout", "main")
    git("merge", "topic")
    assert onnxlint_cli(*GATE, "--accept").status == 0
    assert entries() == [("old.onnx", "scalar-upcast")]


@pytest.mark.parametrize("flags", [["--accept"], ["--write-baseline", BASELINE]], ids=lambda flags: flags[0])
def test_a_mismatch_is_hidden_only_at_about_its_size(repository, flags):
    export("m.onnx")
    export("m_fp16.onnx", nudge=0.03)
    assert onnxlint_cli("--measure", *flags).status == 0
    for nudge, status in ((0.03, 0), (0.033, 0), (0.3, 1), (0.003, 1)):
        export("m_fp16.onnx", nudge=nudge)
        assert onnxlint_cli("--measure").status == status


def test_an_accepted_mismatch_does_not_hide_that_the_source_has_moved(repository):
    export("m.onnx")
    export("m_fp16.onnx", nudge=0.1)
    onnxlint_cli("--measure", "--accept")
    committed()
    export("m.onnx", nudge=0.005)
    stopped = onnxlint_cli(*GATE)
    assert stopped.status == 1 and "it stayed as it was" in stopped.out
    assert accept(stopped).status == onnxlint_cli(*GATE).status == 0
    committed()
    assert onnxlint_cli("--measure").status == 0


def test_accepted_outputs_do_not_hide_the_next_training(repository):
    write_text(".onnxlint.yaml", "extend-select: outputs-changed")
    export("m.onnx")
    for checkpoint in (1, 2):
        committed()
        export("m.onnx", checkpoint)
        assert changed() == {"m.onnx": ["outputs-changed"]}
        onnxlint_cli(*GATE, "--accept")
        assert changed() == {"m.onnx": []}


def test_an_error_is_not_accepted(repository):
    write("a.onnx", FAULTY)
    write("b.onnx", UPCAST)
    outcome = onnxlint_cli("--accept")
    assert outcome.status == 1 and "an error is not accepted" in outcome.err
    assert entries() == [("b.onnx", "scalar-upcast")]


def test_the_configured_baseline_is_made_and_other_entries_stay(repository):
    write_text(".onnxlint.yaml", "baseline: known/all.json")
    for name in ("a.onnx", "b.onnx"):
        assert onnxlint_cli("--accept", write(name, UPCAST)).status == 0
    assert onnxlint_cli().status == 0 and not BASELINE.exists()


def test_the_default_baseline_is_read_from_any_folder_unless_turned_off(repository, monkeypatch):
    write("a/m.onnx", UPCAST)
    monkeypatch.chdir("a")
    onnxlint_cli("--accept")
    assert os.listdir() == ["m.onnx"]
    assert [onnxlint_cli(*flags).status for flags in ([], ["--baseline="], ["--isolated"])] == [0, 1, 1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--baseline", "m.onnx/known.json"], "cannot be written"),
        (["--baseline="], "cannot be combined"),
        (["--isolated"], "cannot be combined"),
        (["--fix"], "cannot be combined"),
    ],
)
def test_bad_usage(flags, words):
    outcome = onnxlint_cli("--accept", *flags, write("m.onnx", UPCAST))
    assert outcome.status == 2 and words in outcome.err and os.listdir() == ["m.onnx"]


def test_a_released_baseline_still_hides_its_findings(family):
    write_text(".onnxlint.yaml", 'reference: {"*_fp16.onnx": "*.onnx", "*_int8.onnx": "*.onnx"}')
    export("m.onnx", opset=19, **output("scores"))
    assert onnxlint_cli(*GATE).status == 1
    BASELINE.write_bytes(RELEASED.read_bytes())
    assert onnxlint_cli(*GATE).status == 0


def test_writing_the_baseline_with_no_earlier_version_keeps_an_accepted_change(family):
    export_all(**output("scores"))
    accept(onnxlint_cli(*GATE))
    assert onnxlint_cli("--measure", "--write-baseline", BASELINE).status == 0
    assert ("m.onnx", "interface-changed") in entries()


def test_an_entry_whose_error_is_edited_has_its_model_checked_again(repository):
    export("m.onnx")
    export("m_fp16.onnx", nudge=0.3)
    onnxlint_cli("--measure", "--accept")
    committed()
    document = json.loads(BASELINE.read_text())
    document["findings"][0]["error"] /= 10
    BASELINE.write_text(json.dumps(document))
    assert staged() == {"m_fp16.onnx": ["reference-mismatch"]}


class TestARenamedModel:
    @pytest.fixture(autouse=True)
    def accepted(self, store):
        export("m.onnx"), export("m_fp16.onnx", checkpoint=1), write("old.onnx", UPCAST)
        onnxlint_cli("--measure", "--accept")
        self.base = committed()

    def test_keeps_its_entries_through_several_renames_and_an_edit(self):
        os.mkdir("my [models]")
        git("mv", "m.onnx", "m_fp16.onnx", "old.onnx", "my [models]")
        assert len(staged()) == 3 and not any(staged().values())
        committed()
        git("mv", "my [models]/old.onnx", "new.onnx")
        committed()
        write("new.onnx", model(UPCAST, 19))
        git("mv", "new.onnx", "newer.onnx")
        assert onnxlint_cli("--measure").status == 0
        assert "git add .onnxlint-baseline.json" in onnxlint_cli("--accept", "my [models]/m.onnx").err
        assert {path for path, _ in entries()} == {"my [models]/m_fp16.onnx", "newer.onnx"}

    def test_keeps_them_when_the_baseline_is_written_for_another_model(self):
        git("mv", "old.onnx", "new.onnx")
        onnxlint_cli("--write-baseline", BASELINE, "m.onnx")
        assert {path for path, _ in entries()} == {"m_fp16.onnx", "new.onnx"}

    def test_keeps_them_without_the_commit_that_renamed_it(self):
        git("checkout", "--orphan", "shallow")
        git("mv", "old.onnx", "new.onnx")
        committed()
        assert [onnxlint_cli("new.onnx", *flags).status for flags in ((), ("--against", self.base))] == [1, 0]

    def test_lends_them_to_no_copy_and_to_no_later_model(self):
        write("copy.onnx", UPCAST)
        assert staged()["copy.onnx"]
        git("rm", "--force", "copy.onnx", "old.onnx")
        committed()
        write("later.onnx", UPCAST)
        assert staged()["later.onnx"]
