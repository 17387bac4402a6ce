"""The integrator as one Numba module. It calls a model by address, so it is compiled once for all models."""

import ast
from importlib.resources import files

from replicatk.codegen.printers.integrator.reading import (
    ARRAYS,
    ENTRIES,
    MODEL_FUNCTIONS,
    STRUCTS,
    layout_of,
    model_function,
    read,
)

_NUMBERS = {"float": "types.float64", "int": "types.int64", "bool": "types.boolean", "None": "types.none"}

_SUMS = """\
@compiled(types.float64, Span(real, 1), Span(real, 1), fastmath={"reassoc", "contract"})
def plain_dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@compiled(types.float64, Span(real, 1), Span(real, 1), types.float64)
def dot(x, y, factor):
    if factor == 1:
        return plain_dot(x, y)
    total = 0.0
    for i in range(len(x)):
        total += (factor * x[i]) * (factor * y[i])
    return total


@compiled(types.float64, Span(real, 1))
def largest(x):
    found = 0.0
    for i in range(len(x)):
        found = max(found, x[i])
    return found"""


class _ForNumba(ast.NodeTransformer):
    """Slices and the calls of the model become calls of `numba_types.py`, and x[i, j] becomes x[i][j]."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        match node.slice:
            case ast.Slice(start, stop):
                whole = ast.Call(ast.Name("len"), [node.value], [])
                return ast.Call(ast.Name("sliced"), [node.value, start or ast.Constant(0), stop or whole], [])
            case ast.Tuple([row, column]):
                return ast.Subscript(ast.Subscript(node.value, row), column)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if (name := model_function(node)) is None:
            return node
        return ast.parse(
            f"call_model(run.model, {MODEL_FUNCTIONS.index(name)}, ({', '.join(map(ast.unparse, node.args))}))",
            mode="eval",
        ).body

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        kinds = [node.returns, *(argument.annotation for argument in node.args.args)]
        signature = ", ".join(_type(ast.unparse(kind)) for kind in kinds if kind)
        for argument in node.args.args:
            argument.annotation = None
        node.returns, node.decorator_list = None, [ast.Name(f"compiled({signature})")]
        self.generic_visit(node)
        return node


def _type(kind: str) -> str:
    if kind in ARRAYS:
        entry, rank = ARRAYS[kind]
        return f"Span({'real' if entry == 'real' else _type(entry)}, {rank})"
    return f"Pointer({kind!r})" if kind in STRUCTS else _NUMBERS.get(kind, f"types.{kind}")


def numba_source(dtype: str) -> str:
    """It defines `launch(address of the run, turns)`. Single precision is for fixed steps alone."""
    source = read(*ENTRIES) if dtype == "float64" else read("integrate_in_steps")
    parts = [files(__package__).joinpath("numba_types.py").read_text("utf-8"), f"real = types.{dtype}", _SUMS]
    for name, members in STRUCTS.items():
        described = (
            f"{member!r}: ({_type(kind)}, {layout_of(name).places[member]})" for member, kind in members.items()
        )
        parts.append(f"MEMBERS[{name!r}] = {{{', '.join(described)}}}")
    parts += [f"{name} = {value!r}" for name, value in source.constants.items()]
    parts += [ast.unparse(_ForNumba().visit(function)) for function in source.functions.values()]
    launch = ["@entry", "def launch(address, turns):", "    run = run_at(address)"]
    if dtype == "float64":
        launch += ["    if len(run.kick) == 0:", "        return integrate(run, turns)"]
    return "\n\n".join([*parts, "\n".join([*launch, "    return integrate_in_steps(run, turns)"])]) + "\n"
