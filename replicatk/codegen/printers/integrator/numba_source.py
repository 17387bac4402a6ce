"""The integrator as one Numba module. It calls a model by address, so it is compiled once for all models."""

import ast

from replicatk.codegen.printers.integrator.reading import (
    ARRAYS,
    ENTRIES,
    MODEL_FUNCTIONS,
    STRUCTS,
    layout_of,
    model_function,
    read,
)
from replicatk.codegen.printers.numba_library import text_of

_NUMBERS = {"float": "types.float64", "int": "types.int64", "bool": "types.boolean", "None": "types.none"}

_SUMS = """\
IN_ORDER = {"contract"}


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
    run = run_at(address)
    if len(run.kick) == 0:
        integrate(run, turns)
    else:
        integrate_in_steps(run, turns)""",
    "float32": """\
@compiled(None, integer, integer)
def take_turns(address, turns):
    integrate_in_steps(run_at(address), turns)""",
}


class _ForNumba(ast.NodeTransformer):
    """The model is called through the addresses at the start of its data, and annotations become signatures."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if (name := model_function(node)) is None:
            return node
        data = ast.Attribute(ast.Name("run"), "model")
        address = ast.Subscript(data, ast.Constant(MODEL_FUNCTIONS.index(name)))
        return ast.Call(ast.Name("call_at"), [address, ast.Tuple([*node.args, data])], [])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        kinds = [node.returns, *(argument.annotation for argument in node.args.args)]
        signature = ", ".join(_type(ast.unparse(kind)) for kind in kinds if kind)
        for argument in node.args.args:
            argument.annotation = None
        node.returns, node.decorator_list = None, [ast.Name(f"compiled({signature}, fastmath=IN_ORDER)")]
        self.generic_visit(node)
        return node


def _type(kind: str) -> str:
    if kind in ARRAYS:
        entry, rank = ARRAYS[kind]
        return f"Span({'scalar' if entry == 'real' else _type(entry)}, {rank})"
    return f"Pointer({kind!r})" if kind in STRUCTS else _NUMBERS.get(kind, f"types.{kind}")


def numba_source(dtype: str) -> str:
    """It follows the library, and defines `take_turns(address of the run, turns)`. Float32 has only fixed steps."""
    source = read(*ENTRIES) if dtype == "float64" else read("integrate_in_steps")
    parts = [text_of("integrator/numba_types.py"), _SUMS]
    for name, members in STRUCTS.items():
        described = (
            f"{member!r}: ({_type(kind)}, {layout_of(name).places[member]})" for member, kind in members.items()
        )
        parts.append(f"MEMBERS[{name!r}] = {{{', '.join(described)}}}")
    parts += [f"{name} = {value!r}" for name, value in source.constants.items()]
    parts += [ast.unparse(_ForNumba().visit(function)) for function in source.functions.values()]
    return "\n\n".join([*parts, _TAKE_TURNS[dtype]]) + "\n"
