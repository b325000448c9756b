"""Rule names as people write them."""

import re
from collections.abc import Collection, Iterable

from onnxlint.config.errors import SettingsError, unknown
from onnxlint.rules.registry import MEASURED_RULES, RULES, RUNTIME


def rule_names(names: Iterable[str]) -> frozenset[str]:
    rules: set[str] = set()
    for name in (part for entry in names for part in re.split(r"[,\s]+", entry) if part):
        spelled = name.lower().replace("_", "-")
        if spelled not in RULES and spelled != "all":
            raise unknown("rule", name, RULES)
        rules.update(RULES if spelled == "all" else [spelled])
    return frozenset(rules)


def demand_runtime(selected: Collection[str], flag: str) -> None:
    """Naming a rule that would not run must not pass for a clean check. `all` names none."""
    for name in selected if len(selected) < len(RULES) else ():
        if RULES[name].enabled == RUNTIME:
            raise SettingsError(f"{name} loads the model, so it needs {flag}")


def demand_measure(selected: Collection[str], flag: str) -> None:
    for name in sorted(MEASURED_RULES.intersection(selected)) if len(selected) < len(RULES) else ():
        raise SettingsError(f"{name} runs the model, so it needs {flag}")
