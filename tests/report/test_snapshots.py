"""Every format, compared with the files in `snapshots/`.

After a deliberate change, run `UPDATE_SNAPSHOTS=1 pytest tests/report/test_snapshots.py` and review `git diff`.
"""

import os
import re
from pathlib import Path

import pytest

from onnxlint import __version__
from onnxlint.report.formats import FORMATS
from tests.samples import POINTER, STALE, UNSAFE, UPCAST, hostile, write_text
from tests.support import CLEAN, FAULTY, onnxlint_cli, write

SNAPSHOTS = Path(__file__).with_name("snapshots")
SUFFIXES = {"json": "json", "sarif": "json", "gitlab": "json", "junit": "xml", "markdown": "md", "html": "html"}
BRANCHES = """g (bool c, float16[2] x) => (float16[2] y) {
    [choose] y = If(c) <
        then_branch = a () => (float16[2] t) <float k = {2}> { t = Mul(x, k) },
        else_branch = b () => (float16[2] e) { e = Neg(x) }>
}"""


def assert_snapshot(name, text):
    path, text = SNAPSHOTS / name, text.replace(f'"{__version__}"', '"VERSION"')
    if os.environ.get("UPDATE_SNAPSHOTS"):
        write_text(path, text)
    assert text == path.read_bytes().decode()


@pytest.fixture
def models():
    texts = {"branches": BRANCHES, "clean": CLEAN, "folded": FAULTY, "stale": STALE, "unsafe": UNSAFE, "upcast": UPCAST}
    for name, text in texts.items():
        write(f"{name}.onnx", text)
    write("hostile.onnx", hostile())
    write_text("pointer.onnx", POINTER)


@pytest.mark.parametrize("name", FORMATS)
def test_format(models, name):
    outcome = onnxlint_cli("--output-format", name)
    assert outcome.status == 2
    # SARIF also carries every rule's manual, which is no part of the format.
    text = re.sub(r'(?s)"rules": \[.*?\n {10}\]', '"rules": []', outcome.out)
    assert_snapshot(f"{name}.{SUFFIXES.get(name, 'txt')}", text)


@pytest.mark.parametrize("flag", ["diff", "show", "statistics"])
def test_view(models, flag):
    assert_snapshot(f"{flag}.txt", onnxlint_cli(f"--{flag}").out)
