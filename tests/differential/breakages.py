"""Ways in which tools break a valid model. Each takes the model, its float32 form and a Random, and returns a model."""

import warnings

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.differential import protos
from tests.differential.cast_up import cast_up
from tests.differential.protos import DOUBLE, FLOAT, FLOATS, HALF


def _some(chance, items):
    return chance.sample(items, min(len(items), chance.randint(1, 3)))


def _main_type(model):
    return protos.element_type(model.graph.input[0])


def _casts(model, codes):
    return [node for node in protos.nodes(model) if node.op_type == "Cast" and node.attribute[0].i in codes]


def _fits_half(tensor):
    sizes = np.abs(numpy_helper.to_array(tensor))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return bool(np.all((sizes >= np.finfo("f2").smallest_subnormal) & (sizes <= np.finfo("f2").max)))


def _convert(model, *, casts=True, subgraphs=True, forgotten=()):
    """Relabel float32 as float16. A constant that does not fit stays: `onnxconverter_common` covers clamping."""
    before = protos.copy(model)
    for graph in protos.graphs(model):
        for value in protos.declarations(graph):
            if protos.element_type(value) == FLOAT:
                value.type.tensor_type.elem_type = HALF
    for name, tensor in protos.constants(model).items():
        if tensor.data_type == FLOAT and name not in forgotten and _fits_half(tensor):
            protos.store(tensor, numpy_helper.to_array(tensor), HALF)
    for node in _casts(model, [FLOAT] if casts else []):
        node.attribute[0].i = HALF
    if not subgraphs:
        for new, old in zip(_inner_scopes(model), _inner_scopes(before), strict=True):
            new.CopyFrom(old)
    return model


def _inner_scopes(model):
    return [*(graph for node in model.graph.node for graph in protos.subgraphs(node)), *model.functions]


def _float_form(model, source):
    """Annotated if `model` is."""
    return protos.annotated(source) if model.graph.value_info else protos.copy(source)


def converter_forgets_casts(model, source, chance):
    return _convert(chance.choice([model, _float_form(model, source)]), casts=False)


def converter_forgets_constants(model, source, chance):
    floats = [name for name, tensor in protos.constants(source).items() if tensor.data_type == FLOAT]
    return _convert(_float_form(model, source), casts=chance.random() < 0.5, forgotten=_some(chance, floats))


def converter_forgets_subgraphs(model, source, chance):
    return _convert(_float_form(model, source), subgraphs=False) if _inner_scopes(model) else model


def onnxconverter_common(model, source, chance):
    from onnxconverter_common import float16

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each constant that it clamps
        try:
            return float16.convert_float_to_float16(
                protos.copy(source), keep_io_types=chance.random() < 0.5, disable_shape_infer=not model.graph.value_info
            )
        except (AttributeError, ValueError):  # it crashes on some chains of Casts, and then a user has no model to lint
            return model


def dropped_casts(model, source, chance):
    """As when an exporter leaves a promotion implicit, or an optimiser takes a Cast for redundant."""
    for name in _some(chance, [node.output[0] for node in _casts(model, FLOATS)]):
        scope, cast = next((s, node) for s in protos.scopes(model) for node in s.node if name in node.output)
        if name in [getattr(output, "name", output) for output in scope.output]:
            cast.op_type = "Identity"
            del cast.attribute[:]
            continue
        for node in (node for inner in protos.within(scope) for node in inner.node):
            node.input[:] = [cast.input[0] if read == name else read for read in node.input]
        scope.node.remove(cast)
        for stale in [value for value in scope.value_info if value.name == name]:
            scope.value_info.remove(stale)
    return model


def _retype_constants(model, source, chance, code, suits):
    """The values come from the float32 form, as the tool never rounded them."""
    tensors, exact = protos.constants(model), protos.constants(source)
    names = [name for name in exact if name in tensors and tensors[name].data_type != code and suits(tensors[name])]
    for name in _some(chance, names):
        protos.store(tensors[name], numpy_helper.to_array(exact[name]), code)
        for value in (value for graph in protos.graphs(model) for value in graph.value_info if value.name == name):
            value.type.tensor_type.elem_type = code
    return model


def folded_to_float64(model, source, chance):
    return _retype_constants(model, source, chance, DOUBLE, lambda tensor: tensor.data_type in FLOATS)


def left_in_float32(model, source, chance):
    return _retype_constants(model, source, chance, FLOAT, lambda tensor: tensor.data_type == HALF)


def integer_scalars(model, source, chance):
    """As when a Python int is exported as it is."""

    def is_whole(tensor):
        number = numpy_helper.to_array(tensor)
        return tensor.data_type in FLOATS and not tensor.dims and abs(number) <= 10000 and number == np.round(number)

    return _retype_constants(model, source, chance, TensorProto.INT64, is_whole)


def stale_annotations(model, source, chance):
    floats = [v for graph in protos.graphs(model) for v in graph.value_info if protos.element_type(v) in FLOATS]
    for value in _some(chance, floats):
        value.type.tensor_type.elem_type = HALF if protos.element_type(value) == FLOAT else FLOAT
    return model


def scalar_upcast(model, source, chance):
    """The exporter promotes a tensor to meet a wide scalar. The model works, and runs wide from there on."""
    narrow = _main_type(model)
    wide = FLOAT if narrow == HALF else DOUBLE
    _retype_constants(model, source, chance, wide, lambda tensor: tensor.data_type == narrow and not tensor.dims)
    return protos.annotated(cast_up(model)) if model.graph.value_info else cast_up(model)


# These begin from the float32 form or need a valid model, so they cannot follow another breakage.
FIRST = {
    HALF: {
        converter_forgets_casts: 5,
        converter_forgets_constants: 3,
        converter_forgets_subgraphs: 3,
        onnxconverter_common: 3,
        scalar_upcast: 2,
    },
    FLOAT: {scalar_upcast: 1},
}
ANY_TIME = {
    HALF: {dropped_casts: 4, left_in_float32: 3, folded_to_float64: 2, integer_scalars: 1, stale_annotations: 1},
    FLOAT: {dropped_casts: 4, folded_to_float64: 4, integer_scalars: 1, stale_annotations: 1},
}
