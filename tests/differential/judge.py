"""Run plain `fix` on cases, and hold each repair against the exact outputs and against casting up."""

import re
from collections import Counter
from dataclasses import dataclass, field

import onnx

import onnxlint
from tests import support
from tests.differential import cases, computing, inputs, protos, true_half
from tests.differential.cast_up import cast_up

FAR_OFF = 0.1
RIGHT = 0.01

FIGURES = {
    "cases": "cases",
    "faulty": "have a finding",
    "repaired": "repaired by plain fix, with no finding left",
    "unrepaired": "have a finding left",
    "errors_left": "have an error left",
    "applied": "changed, with no error left",
    "compared": "of those, have an input on which casting up is right",
    "wrong": "WRONG: far off on such an input, or invalid",
    "heavy": "applied, and have a heavy op with float16 weights",
    "heavy_wide": "of those, have such an op wide",
    "casts_added": "Casts added, less those removed",
    "interface_changed": "changed their interface",
    "not_idempotent": "changed again in a second fix",
    "missed": "do not load, yet have no error",
    "exceptions": "made onnxlint raise",
}


@dataclass
class Survey:
    """`counts` has the keys of `FIGURES`, and `remarks` a line for each case that went amiss under one of them."""

    counts: Counter = field(default_factory=Counter)
    remarks: list[tuple[str, int, str]] = field(default_factory=list)  # figure, seed, line

    def note(self, figure, case, detail=""):
        self.counts[figure] += 1
        self.remarks.append((figure, case.seed, f"{figure}: {case}: {detail}".rstrip(": ")))

    def lines(self, *figures):
        return [line for wanted in figures for figure, _, line in self.remarks if figure == wanted]

    @property
    def repaired_share(self):
        return self.counts["repaired"] / max(self.counts["faulty"], 1)


def survey(seeds):
    result = Survey()
    for seed in seeds:
        _judge(cases.case(seed), result)
    return result


def load_failure(model):
    """Why ONNX's type inference or ONNX Runtime refuses a model, or None."""
    try:
        protos.annotated(protos.ordered(model))
        support.session(model)
    except Exception as failure:  # ONNX Runtime's exceptions have no narrower base
        return " ".join(str(failure).split())[:200]
    return None


def yardstick(model):
    return cast_up(model) if load_failure(model) else model


def errors_left(result):
    return any(finding.severity == "error" and not finding.fixed for finding in result.findings)


def _judge(case, tally):
    tally.counts["cases"] += 1
    try:
        result = onnxlint.fix(case.broken)
        again = onnxlint.fix(result.data) if result.changed else None
    except Exception as failure:
        tally.counts["faulty"] += 1  # so that a crash cannot raise the repaired share
        tally.note("exceptions", case, repr(failure))
        return
    if not any(finding.severity == "error" for finding in result.findings) and (why := load_failure(case.broken)):
        tally.note("missed", case, why)
    if not result.findings:
        return
    tally.counts["faulty"] += 1
    tally.counts["errors_left"] += errors_left(result)
    if result.ok:
        tally.counts["repaired"] += 1
    else:
        tally.note("unrepaired", case, _why_left(result))
    if not result.changed:
        return
    if again.changed:
        tally.note("not_idempotent", case)
    if _interface(result.model) != _interface(case.broken):
        tally.note("interface_changed", case)
    if not errors_left(result):
        tally.counts["applied"] += 1
        if why := load_failure(result.model):
            tally.note("wrong", case, f"does not load: {why}")
        else:
            _judge_numbers(case, result.model, tally)
            _judge_cost(case, result.model, tally)


def _judge_numbers(case, repaired, tally):
    runners = [true_half.runner(model) for model in (case.source, yardstick(case.broken), repaired, case.unbroken)]
    run_exact, run_wide, run_repaired, run_unbroken = runners
    compared, far_off = False, []
    for kind, feeds in inputs.feeds(case.source):
        exact = run_exact(feeds)
        if (wide := true_half.error(run_wide(feeds), exact)) <= RIGHT:
            compared = True
            if (error := true_half.error(run_repaired(feeds), exact)) > FAR_OFF:
                unbroken = true_half.error(run_unbroken(feeds), exact)
                far_off.append(f"{kind} {error:.2g} (cast up {wide:.2g}, unbroken {unbroken:.2g})")
    tally.counts["compared"] += compared
    if far_off:
        tally.note("wrong", case, ", ".join(far_off))


def _judge_cost(case, repaired, tally):
    tally.counts["casts_added"] += _cast_count(repaired) - _cast_count(case.broken)
    if heavy := computing.heavy_with_half_weights(case.broken):
        tally.counts["heavy"] += 1
        types = computing.arithmetic_types(repaired)
        if wide := sorted(name for name in heavy if set(types[name]) != {"float16"}):
            tally.note("heavy_wide", case, " ".join(wide))


def _cast_count(model):
    return sum(node.op_type in ("Cast", "CastLike") for node in protos.nodes(model))


def _interface(model):
    return [[onnx.helper.printable_value_info(v) for v in values] for values in (model.graph.input, model.graph.output)]


def _why_left(result):
    # The API gives the reason for a dropped fix only in its report.
    dropped = re.findall(r"fix dropped\W*(.*)", str(result))
    left = [finding for finding in result.findings if not finding.fixed]
    reasons = [f"{f.rule} at {f.origin}: {f.unsafe_reason or ('not applied' if f.fix else 'no fix')}" for f in left]
    return "; ".join(dict.fromkeys([*reasons, *(f"dropped: {why}" for why in dropped)]))
