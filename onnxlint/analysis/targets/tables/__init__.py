"""The stored tables, one for each target. `scripts/targets/generate.py` writes them and describes their layout."""

import json
import os
from typing import Any


def table_path(target: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"{target}.json")


def read_table(target: str) -> Any:
    """The parsed JSON table of a target."""
    with open(table_path(target), encoding="utf-8") as file:
        return json.load(file)
