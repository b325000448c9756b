"""Run two versions of a model on the same inputs, and decide whether they agree.

Every comparison takes the same four steps:

- `plan/` chooses the inputs.
- `run.py` runs one version of a model on them.
- `judge/` turns two sets of outputs and a policy into a verdict. `excuses.py` lists the differences that do not count.
- `explain/` searches for the place where a failure begins, and never changes the verdict.

`evaluator.py` joins running and judging. `rounding.py`, `last_version.py` and `repair_outputs.py` are the checks.
"""
