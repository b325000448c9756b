"""The manual lists what the product has, and its examples work."""

import re
import shutil

import yaml

import onnxlint
from onnxlint.report.formats import FORMATS
from tests.samples import write_text
from tests.support import FAULTY, ROOT, onnxlint_cli, onnxlint_json, run, write


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page(name))


def missing(names, name):
    return [word for word in names if not re.search(rf"`{word}[` ]", page(name))]


def test_every_flag_is_documented():
    assert missing(re.findall(r"--[a-z][a-z-]*[a-z]\b(?!-)", onnxlint_cli("--help-all").out), "configuration.md") == []


def test_every_format_json_key_input_and_output_is_documented():
    [file] = onnxlint_json(write("m.onnx", FAULTY)).files
    [half] = onnxlint_json("--measure", write("h.onnx", "g (float16[2] x) => (float16[2] y) { y = Neg(x) }")).files
    assert missing(half["measured"], "reports.md") == []
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    assert missing([*FORMATS, *file, *file["findings"][0]], "reports.md") == []
    assert missing([*action["inputs"], *action["outputs"]], "ci.md") == []


def test_the_api_example(capsys):
    shutil.copytree(ROOT / "examples", "examples")
    exec(blocks("api.md", "python")[0], {})
    assert capsys.readouterr().out == "folded-float64 scale safe\n"
    assert onnxlint.check("fixed.onnx").ok
    assert run("fixed.onnx", x=[0, -1, -2, -3])[0].tolist() == [0, 0, 0, 0]


def test_the_config_examples():
    [settings, allow], [table] = blocks("configuration.md", "yaml"), blocks("configuration.md", "toml")
    write("third_party/m.onnx", FAULTY)
    for path in (write_text("settings.yaml", settings), write_text("settings.toml", table)):
        assert onnxlint_json("--config", path).files == []
    write("models/block.onnx", FAULTY).write_bytes((ROOT / "examples" / "scalar_upcast.onnx").read_bytes())
    assert onnxlint_json("--config", write_text("allow.yaml", allow), "models").files[0]["suppressed"] == 1


def test_the_guide_mends_the_example():
    shutil.copy(ROOT / "examples" / "float16_overflow.onnx", "model.onnx")
    exec(blocks("wrong-results.md", "python")[0], {})
    commands = re.findall(r"(?m)^onnxlint (--measure.*?)(?: +#.*)?$", page("wrong-results.md"))
    results = [onnxlint_cli(*command.split()) for command in (*commands, commands[0])]
    assert [result.status for result in results] == [1, 1, 0, 0]
    assert "on model.inputs.npz" in results[-1].out
