"""The diff that `--diff` prints is one that `git apply` accepts."""

import random
import subprocess
from pathlib import Path

import pytest

from onnxlint.report.diff import unified_diff
from tests.programs import program


@pytest.mark.parametrize("seed", range(20))
def test_applying_the_diff_gives_the_new_text(seed):
    chance = random.Random(seed)
    before = [f"line {chance.randrange(60)}" for _ in range(80)]
    after = [*(line if chance.random() < 0.9 else "new" for line in before if chance.random() < 0.9), "end"]
    after.insert(chance.randrange(len(after)), after.pop(0))
    Path("graph").write_text("".join(f"{line}\n" for line in before), newline="\n")
    diff = unified_diff("graph", before, after).replace(" (fixed)", "", 1)
    subprocess.run([program("git"), "apply", "-p0"], input=diff.encode(), check=True)
    assert Path("graph").read_text().splitlines() == after
