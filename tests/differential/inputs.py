"""The inputs that a generated graph may take, and the kinds of data that it is run on."""

import numpy as np

from tests.differential.idioms import WIDTH

DECLARED = {"mask": "int64[N]", "ids": "int64[N]", "steps": "int64[N]", "times": "int64[N]", "flag": "bool"}
DECLARED |= {"gaps": "int64[N]", "past": "int64[P]"}

# Past 2,048, where float16 stops counting, and with more elements than its largest number.
LONG = 4200
# Enough rows for a sum of large values to overflow float16, and for a grown constant to pass 4,096 elements.
MEDIUM = 400
_ROWS = {"ordinary": 12, "large": MEDIUM, "long": LONG, "large-id": 12, "empty": 12}


def feeds(model):
    """Pairs of a kind's name and its data. A model with an If is given each kind once for each branch."""
    names = {value.name for value in model.graph.input}
    fixed_rows = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value
    for kind, rows in _ROWS.items():
        if not (fixed_rows and kind == "long") and (kind != "empty" or "past" in names):
            data = {name: array for name, array in _data(kind, fixed_rows or rows).items() if name in names}
            yield kind, data | ({"flag": np.array(True)} if "flag" in names else {})
            if "flag" in names:
                yield f"{kind}/else", data | {"flag": np.array(False)}


def _data(kind, rows):
    chance = np.random.default_rng(0)
    # Large values peak near 1,500: their squares and sums overflow float16, and a linear layer's result does not.
    x = chance.normal(0.7, 1, (rows, WIDTH)) * (300 if kind == "large" else 1)
    return {
        "x": x.astype(np.float16),  # so that every form of a graph is given the same numbers
        "mask": np.arange(rows) < rows * 0.8,
        "ids": chance.integers(0, 200, rows) + (16_000_000 if kind == "large-id" else 0),  # still exact in float32
        "steps": chance.integers(0, 1000, rows),
        "past": np.zeros(0 if kind == "empty" else 5, np.int64),
        "times": 1_700_000_000 + chance.integers(0, 100, rows),
        "gaps": chance.integers(1, 200_000 if kind == "large-id" else 100, rows) * (np.arange(rows) < rows * 0.8),
    }
