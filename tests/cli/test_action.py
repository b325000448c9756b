"""The shell steps of action.yml, run as GitHub's runner would run them."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from filelock import FileLock

from tests.measure.models import LARGE, NORM
from tests.model.support import linux_only
from tests.programs import call, commit, git, program, use_lfs
from tests.repository.support import BREAKING, OLD
from tests.samples import POINTER, UPCAST, hostile, write_text
from tests.support import CLEAN, FAULTY, ROOT, write

ACTION = ROOT / "action.yml"
WORKFLOW = ROOT / ".github" / "workflows" / "ci.yml"
NOTHING = {"findings": "0", "errors": "0", "warnings": "0", "fixed": "0", "unreadable": "0", "exit-code": "0"}


class Step(NamedTuple):
    status: int
    log: str
    summary: str
    outputs: dict[str, str]

    @property
    def annotations(self):
        return [line for line in self.log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


@pytest.fixture
def action(checkout, shared, tmp_path_factory):
    definition = yaml.safe_load(ACTION.read_text())

    def run(python=sys.executable, **inputs):
        files = tmp_path_factory.mktemp("runner")
        context = {
            f"inputs.{n}": inputs.get(n.replace("-", "_"), i["default"]) for n, i in definition["inputs"].items()
        }
        context["steps.python.outputs.python-path"] = python  # in place of actions/setup-python

        def expand(text):
            return re.sub(r"\$\{\{ (\S+) }}", lambda match: context[match[1]], text)

        runner = {
            "GITHUB_ACTION_PATH": str(checkout),
            "GITHUB_WORKSPACE": os.getcwd(),
            "GITHUB_STEP_SUMMARY": str(write_text(files / "summary", "")),
            "RUNNER_OS": platform.system().replace("Darwin", "macOS"),
            "RUNNER_TEMP": str(shared),
        }
        for step in (step for step in definition["runs"]["steps"] if "run" in step):
            output = write_text(files / step["id"], "")
            variables = {name: expand(value) for name, value in step["env"].items()}
            script = write_text(files / "step.sh", expand(step["run"]))
            with FileLock(shared / "action.lock"):
                done = subprocess.run(
                    [program(step["shell"]), "--noprofile", "--norc", "-e", "-o", "pipefail", script.as_posix()],
                    env=os.environ | runner | variables | {"GITHUB_OUTPUT": str(output)},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    encoding="utf-8",
                )
            assert step["id"] == "lint" or done.returncode == 0, done.stdout
            for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
                context[f"steps.{step['id']}.outputs.{name}"] = value
        outputs = {name: expand(output["value"]) for name, output in definition["outputs"].items()}
        return Step(done.returncode, done.stdout, (files / "summary").read_text("utf-8"), outputs)

    return run


def test_a_clean_model_passes(action):
    write("m.onnx", CLEAN)
    step = action()
    assert (step.status, step.annotations, step.outputs) == (0, [], NOTHING)
    assert step.summary.startswith("## onnxlint\n\nFound no faults in 1 model.\n\n| Model | Inputs |")
    assert os.listdir() == ["m.onnx"]


def test_faulty_models_fail_with_annotations_a_summary_outputs_and_sarif(action):
    write("models/a.onnx", FAULTY)
    write("models/b.onnx", UPCAST)
    step = action(sarif_file="reports/onnxlint.sarif")
    assert step.status == 1
    assert [line.partition(", node")[0] for line in step.annotations] == [
        f"::error file=models/a.onnx,line=1,title=onnxlint (folded-float64)::{Path('models/a.onnx')}",
        f"::warning file=models/b.onnx,line=1,title=onnxlint (scalar-upcast)::{Path('models/b.onnx')}",
    ]
    assert step.outputs == NOTHING | {"findings": "2", "errors": "1", "warnings": "1", "exit-code": "1"}
    assert "Found 1 error and 1 warning in 2 models." in step.summary
    assert step.summary.count("```mermaid") == 2
    results = json.loads(Path("reports/onnxlint.sarif").read_text())["runs"][0]["results"]
    assert [result["ruleId"] for result in results] == ["folded-float64", "scalar-upcast"]


def test_a_pointer_fails_and_says_how_to_fetch_it(action):
    write_text("m.onnx", POINTER)
    step = action()
    [annotation] = step.annotations
    assert annotation.startswith("::error file=m.onnx,line=1,title=onnxlint::m.onnx: is a Git LFS pointer")
    assert "lfs: true" in annotation
    assert "lfs: true" in step.summary
    assert step.log.count("Git LFS pointer") == 1
    assert (step.status, step.outputs) == (2, NOTHING | {"unreadable": "1", "exit-code": "2"})


def test_a_skipped_pointer_leaves_a_notice(action):
    write_text("m.onnx", POINTER)
    step = action(args="--skip-pointers")
    assert (step.status, [line.split()[0] for line in step.annotations]) == (0, ["::notice"])


def test_fix_counts_what_it_repaired(action):
    write("m.onnx", FAULTY)
    step = action(args="--fix")
    assert (step.status, step.annotations, step.outputs) == (0, [], NOTHING | {"fixed": "1"})
    assert "verified:" in step.summary


@pytest.mark.parametrize(
    ("paths", "count"),
    [
        ("a.onnx b.onnx", 2),
        ("a.onnx\n\nmy models/it's.onnx\n", 2),
        ('"my models" a.onnx', 2),
        ("my models/*.onnx", 1),
        ("**/*.onnx", 4),
        ("[ab].onnx", 1),
        ("", 4),
    ],
)
def test_ways_to_list_paths(action, paths, count):
    for name in ("a.onnx", "b.onnx", "[ab].onnx", "my models/it's.onnx"):
        write(name, FAULTY)
    assert action(paths=paths).outputs["findings"] == str(count)


@pytest.mark.parametrize(
    ("args", "cause"), [("--fxi", "--fxi"), ("--select mixed-flaot", "mixed-float"), ("--exclude 'a", "not closed")]
)
def test_bad_arguments_are_annotated(action, args, cause):
    step = action(args=args)
    [annotation] = step.annotations
    assert annotation.startswith("::error title=onnxlint::")
    assert cause in annotation
    assert cause in step.summary
    assert (step.status, step.outputs) == (2, NOTHING | {"exit-code": "2"})


def test_an_empty_workspace_draws_a_warning(action):
    [annotation] = action().annotations
    assert annotation.startswith("::warning title=onnxlint::No model was checked")


def test_another_format_comes_on_top_of_the_annotations(action):
    write("m.onnx", FAULTY)
    step = action(args="--output-format html --output-file report.html")
    assert len(step.annotations) == 1
    assert "<svg" in Path("report.html").read_text()


def test_no_code_comes_from_inputs_names_or_the_workspace(action, monkeypatch):
    write("m.onnx", hostile())
    write_text("onnxlint/__init__.py", "open('ran', 'w')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    step = action(args='--exclude "$(touch ran)"')
    assert not Path("ran").exists()
    assert [line.partition(",")[0] for line in step.annotations] == ["::error file=m.onnx"] * 5
    assert "##[" not in step.log


@linux_only
def test_python_finds_its_library_wherever_the_runner_put_it(action, tmp_path, monkeypatch):
    """This stand-in, like the real one in a container, starts only with its `lib` on the library path."""
    script = f"""#!/bin/sh
        [ "$LD_LIBRARY_PATH" = {tmp_path}/tool/lib:/theirs ] || exit 127
        case "$3" in
          venv) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
          onnxlint.*) PYTHONPATH={ROOT} exec {sys.executable} "$@" ;;
        esac"""
    write_text("tool/bin/python", script).chmod(0o755)
    write("m.onnx", CLEAN)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/theirs")
    assert action(python=f"{tmp_path}/tool/bin/python").outputs == NOTHING


def test_the_sarif_recipe_has_its_permissions():
    recipes = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"))
    [job] = (yaml.safe_load(recipe)["onnxlint"] for recipe in recipes if "upload-sarif" in recipe)
    assert job["permissions"] == {"actions": "read", "contents": "read", "security-events": "write"}


def test_the_workflow_names_the_action_in_the_form_that_every_runner_takes():
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["action"]["steps"]
    assert [step["uses"] for step in steps[1:] if "uses" in step] == ["./", "./"]


def test_the_summary_lists_more_causes_than_github_annotates(action):
    for number in range(40):
        write(f"m{number}.onnx", FAULTY)
    assert action().summary.count("| error | folded-float64 |") == 40


def test_the_summary_stays_within_githubs_limit(action):
    for number in range(400):
        write(f"m{number}.onnx", hostile([f"{number}{'é' * 900}"]))
    step = action()
    assert 900_000 < len(step.summary.encode()) < 2**20
    assert step.summary.endswith("The step's log has every finding.\n")
    assert len(step.annotations) == 400


@pytest.mark.parametrize(("schema", "file"), [("github-actions", ACTION), ("github-workflows", WORKFLOW)])
def test_the_definitions_fit_their_schema(schema, file):
    assert "ok" in call("check-jsonschema", "--builtin-schema", f"vendor.{schema}", file).stdout


def test_zizmor_finds_nothing():
    assert "No findings to report" in call("zizmor", "--offline", ACTION, WORKFLOW).stdout


def test_settings_that_are_not_read_are_annotated(action):
    write("m.onnx", CLEAN)
    write_text("onnxlint.yaml", "")
    [annotation] = action().annotations
    assert annotation.startswith("::warning title=onnxlint::")


def test_measuring(action):
    write("m.onnx", NORM.model())
    np.savez("m.inputs.npz", **LARGE)
    step = action(args="--measure")
    assert step.outputs["warnings"] == "1" and "| Error | Limit |" in step.summary


@pytest.fixture
def base(request, repository, tmp_path_factory, monkeypatch):
    """The id of `main`. The workspace is a shallow clone of a branch that breaks a model, as actions/checkout leaves it."""
    if request.param == "lfs":
        use_lfs()
    git("checkout", "-b", "main")
    commit(write("my models/a,b.onnx", OLD))
    base = git("rev-parse", "HEAD").stdout.strip()
    git("checkout", "-b", "change")
    commit(write("my models/a,b.onnx", BREAKING))
    remote, workspace = Path.cwd().as_uri(), tmp_path_factory.mktemp("workspace")
    git("clone", "--depth=1", remote, workspace)
    monkeypatch.chdir(workspace)
    if request.param == "lfs":
        git("lfs", "install", "--local")
        git("lfs", "pull")
    return base


@pytest.mark.parametrize(
    ("base", "against"),
    [("git", "main"), ("git", "HEAD^"), ("lfs", "the id"), ("lfs", "origin/main")],
    indirect=["base"],
)
def test_the_revision_is_fetched_into_a_shallow_clone(action, base, against):
    step = action(against=base if against == "the id" else against)
    assert (step.status, step.outputs["warnings"]) == (1, "1"), step.log
    assert step.summary.index("interface-changed") < step.summary.index("ids: int64") < step.summary.index("ids: int32")
    assert git("status", "--porcelain").stdout == ""


@pytest.mark.parametrize("base", ["git"], indirect=True)
def test_an_empty_revision_compares_nothing_and_a_wrong_one_fails(action, base):
    assert action(against="").status == 0
    for against in ("nowhere", "main:refs/heads/made", "--upload-pack=touch ran"):
        step = action(against=against)
        assert step.status == 2 and "no revision" in step.summary
    assert "made" not in git("branch").stdout and not Path("ran").exists()


@pytest.fixture
def event(repository, tmp_path_factory, monkeypatch):
    """Gives the commits, and a function that starts a job: a shallow checkout of a branch, and the event's file.

    `main` has moved on since `topic` left it, with a break of its own. `merge` joins the two, as GitHub does.
    """

    def committed(*paths):
        commit(*paths)
        return git("rev-parse", "HEAD").stdout.strip()

    git("checkout", "-b", "main")
    ids = {"start": committed(write("ours.onnx", OLD), write("theirs.onnx", OLD))}
    ids["main"] = committed(write("theirs.onnx", BREAKING))
    git("checkout", "-b", "topic", ids["start"])
    ids["broken"] = committed(write("ours.onnx", BREAKING))
    ids["topic"] = committed(write_text("README.md", "words"))
    git("checkout", "-b", "merge", "main")
    git("merge", "--no-edit", "topic")
    origin = Path.cwd().as_uri()

    def start(branch, payload):
        git("clone", "--depth=1", "--branch", branch, origin, workspace := tmp_path_factory.mktemp("workspace"))
        monkeypatch.chdir(workspace)
        file = write_text(tmp_path_factory.mktemp("event") / "event.json", json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(file))

    return ids, start


def flagged(step):
    assert step.status != 2, step.log
    return re.findall(r"::warning file=([^,]*)", step.log)


@pytest.mark.parametrize("checkout_of", ["merge", "topic"])
@pytest.mark.parametrize("base_sha", ["start", "main"])
def test_auto_for_a_pull_request_whose_base_has_moved_on(action, event, checkout_of, base_sha):
    ids, start = event
    start(checkout_of, {"pull_request": {"base": {"sha": ids[base_sha]}, "head": {"sha": ids["topic"]}}})
    assert flagged(action(against="auto")) == ["ours.onnx"]


@pytest.mark.parametrize(
    ("branch", "before", "expected"),
    [
        ("topic", "start", ["ours.onnx"]),
        ("topic", "broken", []),
        ("topic", "0" * 40, ["ours.onnx"]),
        ("topic", "1" * 40, ["ours.onnx"]),
        ("main", "0" * 40, []),
    ],
    ids=["a push", "a later push", "a new branch", "a forced push", "the first push"],
)
def test_auto_for_a_push(action, event, branch, before, expected):
    ids, start = event
    start(
        branch,
        {"before": ids.get(before, before), "ref": f"refs/heads/{branch}", "repository": {"default_branch": "main"}},
    )
    assert flagged(action(against="auto", args="--changed")) == expected


def test_auto_compares_nothing_for_another_event(action, event):
    event[1]("topic", {"schedule": "0 0 * * *"})
    step = action(against="auto", args="--changed")
    assert step.status == 0 and "Found no faults in 2 models." in step.summary


@linux_only
def test_a_checkout_that_another_user_owns(action, event):
    if os.geteuid():
        pytest.skip("only root can give files away")
    ids, start = event
    start("topic", {"before": ids["start"]})
    call("chown", "-R", "12345", ".")
    assert "dubious ownership" in git("status", check=False).stdout
    assert flagged(action(against="auto")) == ["ours.onnx"]
