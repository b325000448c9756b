"""Run git and the other real programs that onnxlint works with."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def program(name):
    """The path of a program, from this environment first. Without it the test is skipped."""
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name) or pytest.skip(f"needs {name}")


def call(name, *arguments, check=True, **options):
    """The finished process, with stderr in its `stdout`."""
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options)
    assert not (check and done.returncode), done.stdout
    return done


def git(*arguments, **options):
    return call("git", *arguments, **options)


def commit(*paths, **options):
    """Stage and commit. A hook may refuse."""
    git("add", "--", *paths, **options)
    return git("commit", "-m", "Change", check=False, **options)


def use_lfs():
    program("git-lfs")
    git("lfs", "install", "--local")
    git("lfs", "track", "*.onnx", "*.onnx.data")
    git("add", ".gitattributes")
