"""What a baseline knows a problem by. Baselines store these, so they must never change."""

import hashlib

from onnxlint.rules.lint import Key, Problem


def fingerprint(problem: Problem) -> str:
    return hashed(problem.key)


def hashed(key: Key) -> str:
    return hashlib.sha256("\0".join(key).encode("utf-8", "surrogateescape")).hexdigest()[:20]
