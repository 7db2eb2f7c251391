"""An operator's state is what it declares, so nothing may be left undeclared."""

import ast
import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import tailrace.engine
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.ticks.query import Query
from tailrace.state import stateful
from tailrace.state.stateful import Stateful, stored

NOT_IN_STATE = {
    # `changes` have a snapshot of their own, the part `previous`. The task takes the `misses` after each step.
    Query: {"changes", "misses"},
    # The task sets these from the stream's options and the query's sink.
    SharedQuery: {"spare", "restates_output"},
}


def operators(base=Stateful):
    for module in pkgutil.walk_packages(tailrace.engine.__path__, "tailrace.engine.") if base is Stateful else ():
        importlib.import_module(module.name)
    for each in base.__subclasses__():
        yield each
        yield from operators(each)


@pytest.mark.parametrize("operator", [*operators()], ids=lambda each: each.__name__)
def test_every_public_attribute_is_declared(operator):
    nodes = ast.walk(ast.parse(inspect.getsource(operator)))
    assigned = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    public = {node.attr for node in assigned if ast.unparse(node.value) == "self" and not node.attr.startswith("_")}
    excused = {name for base in operator.__mro__ for name in NOT_IN_STATE.get(base, ())}
    assert public <= {*operator.STATE.values(), *excused}


def test_a_renamed_attribute_keeps_its_stored_name():
    class Before(Stateful):
        STATE = stored("totals")
        totals = np.arange(3)

    class After(Stateful):
        STATE = stored(totals="sums")
        sums = np.arange(0)

    assert stateful.restore(After(), dict(stateful.save(Before()))).sums.tolist() == [0, 1, 2]
