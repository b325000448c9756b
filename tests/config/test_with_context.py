"""Every release must read `with_context/`, whose baseline also stores each fault's context. Never rewrite it."""

import json
import shutil
from pathlib import Path

from onnxlint.rules.registry import DEFAULT_RULES
from tests.config import every_rule
from tests.support import onnxlint_json, write

STORED = Path(__file__).with_name("with_context") / "every_rule.json"


def test_it_still_hides_all_that_it_recorded():
    every_rule.write_models()
    recorded = json.loads(STORED.read_text("utf-8"))["findings"]
    assert {entry["rule"] for entry in recorded if entry["context"]} == DEFAULT_RULES - every_rule.LATER_RULES
    outcome = onnxlint_json("--baseline", shutil.copy(STORED, "."))
    assert (outcome.status, [file["findings"] for file in outcome.files if file["findings"]]) == (0, [])
    assert sum(file["suppressed"] for file in outcome.files) == len(recorded)


def test_it_hides_no_other_fault_of_the_same_name():
    path = write("folded-float64.onnx", every_rule.MODELS["folded-float64"].replace("0.1", "0.2"))
    assert onnxlint_json("--baseline", shutil.copy(STORED, "."), path).status == 1
