"""Parse the names of rules, targets and precisions, in the spellings that people use."""

import re
from collections.abc import Iterable

from onnxlint.analysis.targets import registry as targets
from onnxlint.repository.errors import SettingsError, unknown_name_error
from onnxlint.rules.registry import RULES

PRECISIONS = ("float16", "bfloat16", "float32", "int8", "int4")
_PRECISION_ALIASES = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32", "float": "float32"}


def parse_rule_names(names: Iterable[str]) -> frozenset[str]:
    rules: set[str] = set()
    for name in _split_on_commas_and_spaces(names):
        spelled = name.lower().replace("_", "-")
        if spelled not in RULES and spelled != "all":
            raise unknown_name_error("rule", name, RULES)
        rules.update(RULES if spelled == "all" else [spelled])
    return frozenset(rules)


def parse_target_names(names: Iterable[str]) -> tuple[str, ...]:
    spelled = {name.lower().replace("_", "-"): name for name in _split_on_commas_and_spaces(names)}
    for name, written in spelled.items():
        if targets.strip_target_version(name) not in (*targets.NAMES, targets.ANY_RUNTIME):
            raise unknown_name_error("target", written, targets.NAMES)
        if name not in targets.NAMES:
            from onnxlint.analysis.targets.versions import describe_bad_target_version

            if problem := describe_bad_target_version(name):
                raise SettingsError(f"the target `{written}` {problem}")
    return tuple(spelled)


def parse_precision_name(name: str) -> str:
    spelled = name.strip().lower()
    if (spelled := _PRECISION_ALIASES.get(spelled, spelled)) not in PRECISIONS:
        raise unknown_name_error("precision", name, PRECISIONS)
    return spelled


def _split_on_commas_and_spaces(names: Iterable[str]) -> list[str]:
    return [word for entry in names for word in re.split(r"[,\s]+", entry) if word]
