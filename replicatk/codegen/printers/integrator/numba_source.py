"""The integrator as one Numba module. It calls a model by address, so it is compiled once for all models."""

import ast

from replicatk.codegen.printers.integrator.reading import ENTRIES, INTEGRATOR, MODEL_FUNCTIONS, model_function, read
from replicatk.codegen.printers.portable.numba_source import numba_parts

_SUMS = """\
@compiled(types.float64, Vector, Vector)
def plain_dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@compiled(types.float64, Vector, Vector, types.float64, fastmath=IN_ORDER)
def dot(x, y, factor):
    if factor == 1:
        return plain_dot(x, y)
    total = 0.0
    for i in range(len(x)):
        total += (factor * x[i]) * (factor * y[i])
    return total


@compiled(types.float64, Vector, fastmath=IN_ORDER)
def largest(x):
    # The bits of positive numbers are ordered as the numbers are, and the largest integer is found in vectors.
    found = 0
    for i in range(len(x)):
        found = max(found, np.float64(x[i] if x[i] > 0 else 0).view(np.int64))
    return np.int64(found).view(np.float64)"""

_TAKE_TURNS = {
    "float64": """\
@compiled(None, integer, integer)
def take_turns(address, turns):
    run = struct_at(address, Run())
    if len(run.kick) == 0:
        integrate(run, turns)
    else:
        integrate_in_steps(run, turns)""",
    "float32": """\
@compiled(None, integer, integer)
def take_turns(address, turns):
    integrate_in_steps(struct_at(address, Run()), turns)""",
}


class _ModelByAddress(ast.NodeTransformer):
    """The model is called through the addresses at the start of its data."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if (name := model_function(node)) is None:
            return node
        data = ast.Attribute(ast.Name("run"), "model")
        address = ast.Subscript(data, ast.Constant(MODEL_FUNCTIONS.index(name)))
        return ast.Call(ast.Name("call_at"), [address, ast.Tuple([*node.args, data])], [])


def numba_source(dtype: str) -> str:
    """It follows the library, and defines `take_turns(address of the run, turns)`. Float32 has only fixed steps."""
    source = read(*ENTRIES) if dtype == "float64" else read("integrate_in_steps")
    for function in source.functions.values():
        _ModelByAddress().visit(function)
    return "\n\n".join([*numba_parts(INTEGRATOR, source, _SUMS), _TAKE_TURNS[dtype]]) + "\n"
