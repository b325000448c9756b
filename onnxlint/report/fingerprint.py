"""What a baseline knows a problem by. Baselines store these, so they must never change."""

import hashlib

from onnxlint.rules.lint import Problem


def fingerprint(problem: Problem) -> str:
    return hashlib.sha256("\0".join(problem.key).encode("utf-8", "surrogateescape")).hexdigest()[:20]
