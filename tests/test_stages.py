"""Each stage returns a result and leaves its input alone."""

import pytest

from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import model_from_bytes
from onnxlint.repair.fixer import repair_model
from onnxlint.repair.rounds import FixOptions
from onnxlint.rules.passes import ModelChecker
from tests.oracles import graphs
from tests.oracles.test_injected_faults import trial


def structure(program):
    nodes = [(node.op, node.inputs[:], node.outputs[:]) for node in program.nodes()]
    values = [(value.name, value.uses[:]) for scope in program.scopes for value in scope.values.values()]
    return nodes, values, [scope.initializers[:] for scope in program.scopes], program.model.proto.SerializeToString()


@pytest.mark.parametrize("name", graphs.TEMPLATES)
def test_one_program_can_be_checked_twice(name):
    for seed in range(10):
        program = build_program(model_from_bytes(trial(name, seed)[1].SerializeToString()))
        first, second = typecheck(program), typecheck(program)
        assert first.types.table == second.types.table
        assert [conflict.site for conflict in first.conflicts] == [conflict.site for conflict in second.conflicts]


@pytest.mark.parametrize("name", graphs.TEMPLATES)
def test_one_lint_can_be_repaired_twice(name):
    policy, repaired = FixOptions(ModelChecker(frozenset()), unsafe=True), 0
    for seed in range(5):
        result = policy.checker.lint_and_run(model_from_bytes(trial(name, seed)[1].SerializeToString()))
        before = structure(result.typing.program), dict(result.typing.types.table)
        if result.problems:
            first, second = (repair_model(result, policy).lint.model.proto for _ in range(2))
            assert first == second
            repaired += 1
        assert (structure(result.typing.program), result.typing.types.table) == before
    assert repaired
