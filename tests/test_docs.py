"""The manual says what the product does."""

import re
import shutil

import onnx
import pytest

import onnxlint
from examples import make
from onnxlint.rules.registry import EXPECT_RULES, MEASURED_RULES, RULES
from scripts import generate
from tests.support import ROOT, model, onnxlint_cli, session

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    name: match[1] for name, rule in RULES.items() if (match := re.search(r"```onnx\n(.*?)```", rule.explanation, re.S))
}
RUNS = [
    run for page in PAGES for run in re.findall(r"(?m)^\$ onnxlint (.*)\n((?:[^`\n].*\n)+)", page.read_text("utf-8"))
]
# More models for the messages that docs/errors.md quotes, beside the rules' own examples.
BROKEN = [
    "g (int64[2] n) => (int64[2] y) { y = Sqrt(n) }",
    "g (int32[2] a, int64[2] b) => (int64[2] y) { y = Add(a, b) }",
    "g (float[2] x) => (float[2] y) { [n] t = Neg(x) [n] y = Abs(t) }",
]


def test_the_generated_page_is_up_to_date():
    assert (ROOT / "docs/rules.md").read_text("utf-8") == generate.rules_page(), "run `python scripts/generate.py`"


@pytest.mark.parametrize("rule", EXAMPLES)
def test_a_rules_example_fires_that_rule(rule):
    options = {"runtime": rule == "missing-kernel", "measure": rule in MEASURED_RULES}
    options |= {"expect": "float16"} if rule in EXPECT_RULES else {}
    options |= {"target": re.findall(r"with `--target (\S+)`,", RULES[rule].explanation)}
    options |= {"reference": model(EXAMPLES[rule].replace("{2}", "{3}"))} if rule == "reference-mismatch" else {}
    findings = onnxlint.check(model(EXAMPLES[rule]), extend_select=rule, **options).findings
    assert [finding.rule for finding in findings] == [rule]


@pytest.mark.parametrize(("command", "shown"), RUNS, ids=[command for command, _ in RUNS])
def test_the_output_that_is_shown_is_real(command, shown):
    shutil.copytree(ROOT / "examples", "examples")
    out = onnxlint_cli(*command.split()).out
    assert [part for part in shown.split("  ...\n") if part not in out] == []


def test_the_readmes_finding_of_the_gate_is_real():
    old, new = (model(f"g (float[{size}, 2] x) => (float[n, 2] y) {{ y = Relu(x) }}") for size in ("batch", 1))
    [finding] = onnxlint.check(new, against=old).findings
    assert f"warning[{finding.rule}]: {finding.message}\n" in (ROOT / "README.md").read_text("utf-8")


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text("utf-8").partition("## Documentation")[2]
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in index] == []


@pytest.mark.parametrize("name", make.MODELS)
def test_each_example_is_made_by_the_script_and_has_its_fault(name):
    path = ROOT / "examples" / f"{name}.onnx"
    assert onnx.printer.to_text(onnx.load(path)) == onnx.printer.to_text(make.build(name))
    faults = [] if name == "float32_norm" else [(name.replace("_", "-"), True)]
    assert [(finding.rule, finding.fixed) for finding in onnxlint.fix(path, measure=True).findings] == faults


def test_the_quoted_error_messages_are_real():
    complaints = []
    for proto in map(model, [*EXAMPLES.values(), *BROKEN]):
        for load in (session, lambda proto: onnx.checker.check_model(proto, full_check=True)):
            try:
                load(proto)
            except Exception as error:
                complaints.append(str(error))
    table = (ROOT / "docs/errors.md").read_text("utf-8").partition("\n## ")[0]
    quotes = re.findall(r"^\| `(.+?)`", table, re.M)
    assert len(quotes) > 10
    assert [quote for quote in quotes if not any(quote in complaint for complaint in complaints)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
