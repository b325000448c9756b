"""The list of rules. A rule is named after its file."""

from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.rules.base import Context, Diagnostic, Severity

DEFAULT, OPT_IN, RUNTIME, MEASURE = "default", "opt-in", "with --runtime", "with --measure"
EXPECT, TARGET, AGAINST = "with --expect", "with --target", "with --against"
DRIFT = "opt-in, with --against and --measure"
_CHECK_BY_ENABLING_FLAG = {RUNTIME: "load", MEASURE: "rounding", EXPECT: "precision", TARGET: "target"}
_CHECK_BY_ENABLING_FLAG |= dict.fromkeys((AGAINST, DRIFT), "last-version")
_CHECK_BY_RULE = {"reference-mismatch": "reference", "provider-mismatch": "provider", "not-measured": ""}
RUN_RULES = frozenset({"run-failure", "baked-size", "stale-shape", "non-finite-output"})  # those of the `run` check
_CHECK_BY_RULE |= {"orphaned-variant": "reference"} | dict.fromkeys(RUN_RULES, "run")
RulePredicate = Callable[[Context], bool]


class Rule(NamedTuple):
    """A lint rule: its name, its severity, and which flag enables it.

    Its module is imported on first use, to keep start-up quick.
    """

    name: str
    severity: Severity
    enabled_when: str
    applies: RulePredicate

    def check(self, context: Context) -> Iterable[Diagnostic]:
        """Return the rule's diagnostics for a model; none if the quick test `applies` rules the model out."""
        diagnostics: Iterable[Diagnostic] = self._import_module().check(context) if self.applies(context) else ()
        return diagnostics

    @property
    def check_name(self) -> str:
        """The name of the report's check, such as `types` or `load`, that a finding of this rule makes fail."""
        return _CHECK_BY_RULE.get(self.name, _CHECK_BY_ENABLING_FLAG.get(self.enabled_when, "types"))

    @property
    def explanation(self) -> str:
        """The rule's documentation, which is its file's docstring."""
        return (self._import_module().__doc__ or self.name).strip()

    @property
    def summary(self) -> str:
        """The first line of the rule's documentation."""
        return self.explanation.partition("\n")[0]

    def _import_module(self) -> ModuleType:
        return import_module(f"onnxlint.rules.{self.name.replace('-', '_')}")


def _rule(
    name: str, severity: Severity, enabled: str, applies: RulePredicate = lambda context: True
) -> tuple[str, Rule]:
    return name, Rule(name, severity, enabled, applies)


def _has_type_conflicts(context: Context) -> bool:
    return bool(context.conflicts)


def _is_quantized(context: Context) -> bool:
    return is_quantized(context.program)


def _make_has_stored_type_predicate(type_: str) -> RulePredicate:
    return lambda context: type_ in context.program.stored_tensor_types


def _rules_enabled_when(way: str) -> frozenset[str]:
    return frozenset(name for name, rule in RULES.items() if rule.enabled_when == way)


# In order of precedence: the first rule that fits a conflict reports it. A new rule starts as OPT_IN.
RULES = dict(
    [
        _rule("folded-float64", "error", DEFAULT, _make_has_stored_type_predicate("float64")),
        _rule("scalar-upcast", "warning", DEFAULT),
        _rule("branch-mismatch", "error", DEFAULT, _has_type_conflicts),
        _rule("unsupported-type", "error", DEFAULT, _has_type_conflicts),
        _rule("stale-annotation", "error", DEFAULT, _has_type_conflicts),
        _rule("mixed-float", "error", DEFAULT, _has_type_conflicts),
        _rule("mixed-types", "error", DEFAULT, _has_type_conflicts),
        _rule("narrowed-comparison", "warning", DEFAULT),
        _rule("constant-range", "warning", DEFAULT),
        _rule("clamped-constant", "warning", DEFAULT, _make_has_stored_type_predicate("float16")),
        _rule("invalid-graph", "error", DEFAULT),
        _rule("external-data", "error", DEFAULT),
        _rule("invalid-quantization", "error", DEFAULT, _is_quantized),
        _rule("quantization-scale", "warning", DEFAULT, _is_quantized),
        _rule("target-unsupported", "error", TARGET),
        _rule("target-fallback", "warning", TARGET),
        _rule("missing-kernel", "error", RUNTIME),
        _rule("unexpected-precision", "warning", EXPECT),
        _rule("non-finite-weights", "warning", OPT_IN),
        _rule("run-failure", "error", MEASURE),
        _rule("baked-size", "warning", MEASURE),
        _rule("stale-shape", "warning", MEASURE),
        _rule("non-finite-output", "warning", MEASURE),
        _rule("float16-overflow", "warning", MEASURE),
        _rule("precision-loss", "warning", MEASURE),
        _rule("quantization-loss", "warning", MEASURE),
        _rule("reference-mismatch", "warning", MEASURE),
        _rule("provider-mismatch", "warning", MEASURE),
        _rule("not-measured", "warning", MEASURE),
        _rule("interface-changed", "warning", AGAINST),
        _rule("opset-raised", "warning", AGAINST),
        _rule("orphaned-variant", "warning", AGAINST),
        _rule("outputs-changed", "warning", DRIFT),
        _rule("float16-hazard", "warning", OPT_IN),
        _rule("int8-saturation", "warning", OPT_IN),
        _rule("redundant-cast", "warning", OPT_IN),
        _rule("float64-compute", "warning", OPT_IN),
        _rule("unsorted-nodes", "warning", OPT_IN),
        _rule("training-mode", "warning", OPT_IN),
        _rule("initializer-input", "warning", OPT_IN),
        _rule("unused-weights", "warning", OPT_IN),
        _rule("export-traces", "warning", OPT_IN),
    ]
)
DEFAULT_RULES = _rules_enabled_when(DEFAULT)
RUNTIME_RULES = _rules_enabled_when(RUNTIME)
MEASURED_RULES = _rules_enabled_when(MEASURE)
EXPECT_RULES, TARGET_RULES = _rules_enabled_when(EXPECT), _rules_enabled_when(TARGET)
AGAINST_RULES, DRIFT_RULES = _rules_enabled_when(AGAINST), _rules_enabled_when(DRIFT)
# `int8-saturation` waits to see whether the model is measured.
RULES_NEEDING_RUNS = RUNTIME_RULES | MEASURED_RULES | DRIFT_RULES | {"int8-saturation"}
# The weights are read anyway then, and a NaN among them would otherwise only show as a run without a result.
RULES_ENABLED_BY_MEASURE = MEASURED_RULES | {"non-finite-weights", "int8-saturation", "training-mode"}
