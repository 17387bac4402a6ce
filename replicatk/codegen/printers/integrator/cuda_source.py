"""The integrator as CUDA source, which follows the functions of a model in the same module.

Each thread has a copy of the run's numbers, and gets the same bits from each sum, so a team takes every branch
together. Arrays are shared, and a barrier stands on either side of whatever writes to one.
"""

import ast
import functools
from collections.abc import Sequence

from replicatk.codegen.printers.cuda.cpp import Translator
from replicatk.codegen.printers.integrator.reading import ARRAYS, STRUCTS, layout_of, model_function, read
from replicatk.codegen.printers.source import indented

_NUMBERS = {"float": "double", "int": "long long", "bool": "bool", "None": "void"}
_NUMBERS |= {"real": "real", "float64": "double", "int64": "long long"}
_RENAMED = {"abs": "fabs", "max": "larger", "maximum": "larger", "min": "smaller", "minimum": "smaller"}
_RENAMED |= {"float": "double", "int": "(long long)"}
_BARRIER = "barrier(team);"


def _type(kind: str) -> str:
    if kind in ARRAYS:
        entry, rank = ARRAYS[kind]
        return "Rows<" * (rank - 1) + f"Vector<{_type(entry)}" + ">" * rank
    return f"{kind}*" if kind in STRUCTS else _NUMBERS[kind]


def _is_serial(function: ast.FunctionDef) -> bool:
    return bool(function.decorator_list)


class _ForTeam(Translator):
    """Translates one function. `is_alone` holds where a thread does not share the statement in hand with the others."""

    def __init__(self, functions: dict[str, ast.FunctionDef], model: frozenset[str], is_alone: bool) -> None:
        self.functions, self.model, self.is_alone = functions, model, is_alone

    def expression(self, node: ast.expr, tightness: int = 0) -> str:
        match node:
            case ast.Attribute(value, name):
                return f"{self.expression(value)}->{name}"
            case ast.Call(ast.Name("len"), [array]):
                return f"(long long){self.expression(array)}.size"
            case ast.Call(ast.Name(name), arguments) if name in _RENAMED:
                return f"{_RENAMED[name]}({self.listed(arguments)})"
            case ast.Call(ast.Name(name), arguments) if name in self.functions or name in ("dot", "largest"):
                return f"integrator::{name}({', '.join([*map(self.expression, arguments), 'team', 'data'])})"
            case ast.BinOp(left, ast.Pow(), right):
                return f"pow(double({self.expression(left)}), double({self.expression(right)}))"
            case ast.BinOp(left, ast.Div(), right):
                return f"({self.expression(left, 6)} / double({self.expression(right)}))"
        return super().expression(node, tightness)

    def statement(self, node: ast.stmt, declared: set[str]) -> list[str]:
        match node:
            case ast.Expr(ast.Constant()):
                return []
            case ast.Expr(ast.Call() as call) if name := model_function(call):
                # The run's flags keep a function that the model lacks from being called.
                return [_BARRIER, f"::{name}({self.listed(call.args)}, team, data);"] if name in self.model else []
            case ast.Expr(ast.Call(ast.Name(name)) as call) if name in self.functions and _is_serial(
                self.functions[name]
            ):
                return [_BARRIER, f"if (team.rank == 0) {self.expression(call)};", _BARRIER]
            case ast.For(ast.Name(counter), ast.Call(ast.Name("each" | "numbered"), [count]), body):
                return self._loop(counter, self.expression(count), body, declared)
        return super().statement(node, declared)

    def store(self, target: ast.expr, sign: str, value: str) -> list[str]:
        if self.is_alone or not isinstance(target, ast.Subscript):
            return super().store(target, sign, value)
        stored = f"if (team.rank == 0) {self.expression(target)} {sign} stored;"
        return [f"{{ const auto stored = {value}; {_BARRIER} {stored} {_BARRIER} }}"]

    def _loop(self, counter: str, count: str, body: Sequence[ast.stmt], declared: set[str]) -> list[str]:
        inside = indented(_ForTeam(self.functions, self.model, True).block(body, declared))
        first, stride = ("0", "1") if self.is_alone else ("team.rank", "team.size")
        head = f"for (int {counter} = {first}, turns = {count}; {counter} < turns; {counter} += {stride}) {{"
        loop = ["#pragma unroll 1", head, *inside, "}"]
        return loop if self.is_alone else [_BARRIER, *loop, _BARRIER]


@functools.cache
def cuda_source(entry: str, model: frozenset[str]) -> str:
    """It defines `integrate(steps, words, team, data)`, for a model that has these functions."""
    source = read(entry)
    lines = ["// ---- The integrator", "", "namespace integrator {", "using ::dot;", "using ::largest;"]
    for name, members in STRUCTS.items():
        kinds = ((x, "int" if members[x] == "bool" else members[x]) for x in layout_of(name).places)
        lines += [f"struct {name} {{", *indented(f"{_type(kind)} {member};" for member, kind in kinds), "};"]
        lines.append(f"static_assert(sizeof({name}) == {8 * layout_of(name).size});")
    used = {node.id for f in source.functions.values() for node in ast.walk(f) if isinstance(node, ast.Name)}
    lines += [f"constexpr auto {name} = {value!r};" for name, value in source.constants.items() if name in used]
    for name, function in source.functions.items():
        arguments = {x.arg: ast.unparse(x.annotation) for x in function.args.args if x.annotation}
        typed = ", ".join(f"{_type(kind)} {argument}" for argument, kind in arguments.items())
        result = _type(ast.unparse(function.returns or ast.Constant(None)))
        body = _ForTeam(source.functions, model, _is_serial(function)).block(function.body, arguments)
        lines += ["", f"__device__ __noinline__ {result} {name}({typed}, const Team& team, const Data& data) {{"]
        lines += [*indented(body), "}"]
    lines += [
        "}",
        "",
        "__device__ void integrate(long long steps, Vector<long long> words, Team team, const Data& data) {",
        "    const auto stored = reinterpret_cast<integrator::Run*>(words.data);",
        "    integrator::Run run = *stored;",
        f"    integrator::{entry}(&run, steps, team, data);",
        f"    {_BARRIER}",
        "    if (team.rank == 0) *stored = run;",
        "}",
    ]
    return "\n".join(lines)
