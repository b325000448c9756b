"""The names of rules, targets and precisions, as people write them."""

import re
from collections.abc import Iterable

from onnxlint.analysis.targets import registry as targets
from onnxlint.repository.errors import SettingsError, unknown
from onnxlint.rules.registry import RULES

PRECISIONS = ("float16", "bfloat16", "float32", "int8", "int4")
_PRECISION_ALIASES = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32", "float": "float32"}


def rule_names(names: Iterable[str]) -> frozenset[str]:
    rules: set[str] = set()
    for name in _words(names):
        spelled = name.lower().replace("_", "-")
        if spelled not in RULES and spelled != "all":
            raise unknown("rule", name, RULES)
        rules.update(RULES if spelled == "all" else [spelled])
    return frozenset(rules)


def target_names(names: Iterable[str]) -> tuple[str, ...]:
    spelled = {name.lower().replace("_", "-"): name for name in _words(names)}
    for name, written in spelled.items():
        if targets.runtime_of(name) not in (*targets.NAMES, targets.ANY_RUNTIME):
            raise unknown("target", written, targets.NAMES)
        if name not in targets.NAMES:
            from onnxlint.analysis.targets.versions import why_malformed

            if problem := why_malformed(name):
                raise SettingsError(f"the target `{written}` {problem}")
    return tuple(spelled)


def precision_name(name: str) -> str:
    spelled = name.strip().lower()
    if (spelled := _PRECISION_ALIASES.get(spelled, spelled)) not in PRECISIONS:
        raise unknown("precision", name, PRECISIONS)
    return spelled


def _words(names: Iterable[str]) -> list[str]:
    return [word for entry in names for word in re.split(r"[,\s]+", entry) if word]
