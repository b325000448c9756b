"""Tiny models and cases for the parts of `evaluate/`."""

from contextlib import ExitStack, contextmanager

import numpy as np

from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.regions import input_specs_of_graph_cut
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.rounding import RoundingCheck
from onnxlint.evaluate.run import ModelRunner, RunCounter
from onnxlint.evaluate.running.check import check_model_runs
from onnxlint.evaluate.running.probe import ShapeRecordingRunner
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.runtime.emulation.cuts import whole_model_slice
from onnxlint.runtime.inputs.draws import InputGenerator
from tests.measure.models import losing_graph
from tests.runtime.support import typed, with_weights

INF, NAN = float("inf"), float("nan")
FUNCTION = '<domain: "local", opset_import: ["": 18]>'


def array(numbers, floats=np.float32):
    """An array stays as it is. Plain floats get this type."""
    if isinstance(numbers, np.ndarray | np.generic):
        return np.asarray(numbers)
    made = np.asarray(numbers)
    with np.errstate(over="ignore"):
        return made.astype(floats) if made.dtype.kind == "f" else made


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def graph(text, **constants):
    """The typed model. Plain floats among the constants are float16 if the text names that type."""
    floats = np.float16 if " float16" in text.replace("(", " ") else np.float32
    return typed(with_weights(text, **{name: array(each, floats) for name, each in constants.items()}))


def source_of(text, **constants):
    """The float32 model that a float16 one was converted from."""
    return ReferenceModel(graph(text.replace("float16", "float").replace("to = 10", "to = 1"), **constants), "source")


def value(typing, name):
    return next(scope.values[name] for scope in typing.program.scopes if name in scope.values)


def names(values):
    return [each.name for each in values]


def results(nodes):
    """Each node by the name of its first result."""
    return [node.outputs[0].name for node in nodes]


def outputs(**arrays):
    return {name: [array(each)] for name, each in arrays.items()}


def generated(**feeds):
    return InputCase({name: array(each) for name, each in feeds.items()})


def sample(**feeds):
    return generated(**feeds)._replace(trust=InputTrustLevel.SAMPLE, label="sample")


def raw(**arrays):
    return RawSample("sample", arrays)


def inputs_of(typing):
    return InputGenerator(typing.facts, input_specs_of_graph_cut(typing, whole_model_slice(typing.program)))


def runs_of(typing):
    return ModelRunner(typing, whole_model_slice(typing.program), RunCounter())


def evaluator_of(typing, policy=None, sums=(), progress=None):
    policy = policy or policies.float_rounding_policy(typing, MeasureRequest())
    return Evaluator(typing, whole_model_slice(typing.program), policy, RunCounter(progress), frozenset(sums))


def measured(typing, feeds=None, reference=None, *, sums=(), is_baseline=True, **choices):
    """The measurement of a model's 16-bit arithmetic, on one sample or on generated inputs."""
    request = MeasureRequest(**choices)
    twin = UnroundedModelRunner(
        evaluator_of(typing, policies.float_rounding_policy(typing, request), sums, request.progress)
    )
    return RoundingCheck(twin, request, reference, is_baseline=is_baseline).run([raw(**feeds)] if feeds else [])


def causes(measurement):
    return {origin.value.name: origin.damage.name for origin in measurement.origins}


def widened(measurement):
    return set(results(measurement.remedy.nodes))


@contextmanager
def probing(typing, *watched):
    with ExitStack() as sessions:
        yield ShapeRecordingRunner(runs_of(typing), [value(typing, name) for name in watched], sessions)


def ran(source, *samples, other=None):
    """What running a model finds, beside an `other` version of it."""
    others = [("the other", ReferenceModel(graph(other), "other"))] if other else []
    return check_model_runs(
        graph(source) if isinstance(source, str) else source, MeasureRequest(inputs=samples), others
    )


def losing(*branches, **choices):
    """The measurement of a `losing_graph` on its sample."""
    text, constants, feeds = losing_graph(*branches)
    return measured(graph(text, **constants), feeds, **choices)
