"""Two versions of a model, and what `--against` says of them."""

from pathlib import Path

import numpy as np

from tests.runtime.support import with_weights
from tests.support import onnxlint_json


def net(ids="int64", seed=0, **options):
    weights = np.random.default_rng(seed).standard_normal((64, 16)).astype(np.float32)
    return with_weights(f"g ({ids}[n] ids) => (float[n, 16] y) {{ y = Gather(w, ids) }}", w=weights, **options)


OLD, BREAKING, RETRAINED = net(), net("int32"), net(seed=1)
BROKEN = ("changed", ["interface-changed"])
UNCHANGED, NEW, NOT_COMPARED = ("unchanged", []), ("new", []), ("not-compared", [])


def verdicts(*arguments, against="HEAD"):
    """Each model's status and rules."""
    outcome = onnxlint_json("--against", against, *arguments)
    assert outcome.status != 2, outcome
    return {
        Path(file["path"]).as_posix(): (file["changes"]["status"], [finding["rule"] for finding in file["findings"]])
        for file in outcome.files
    }
