"""One kernel of the samplers as CUDA source, together with the generated functions of a model."""

import ast
import functools

from replicatk.codegen.printers.cuda.cpp import Translator
from replicatk.codegen.printers.cuda.launch import THREADS
from replicatk.codegen.printers.cuda.source import beside, library_source
from replicatk.codegen.printers.portable.cuda_source import BARRIER, ForTeam, constants, definition, struct, summed_loop
from replicatk.codegen.printers.source import indented, joined
from replicatk.codegen.statics.energy_source import TYPES
from replicatk.simulation.equilibrium.launching.calls import kernels
from replicatk.simulation.equilibrium.structures import STRIP

_C_TYPES = {"integer": "long long", "scalar": "double", "integers": "Vector<long long>", "pointer": "Vector<double>"}
_WORDS = ("uniforms", "normals", "vector_log", "add_near", "add_far")

_KERNEL = """\
extern "C" __global__ void __launch_bounds__({threads}, 2) take_turns(
    int count, int team_size, unsigned long long* meeting,
    long long* words, long long stride, long long first, long long last) {{
    const Team team = team_of(team_size, meeting);
    for (int run = team_number(team_size); run < count; run += team_count(team_size)) {{
        const auto call = reinterpret_cast<const sampler::{struct}*>(words + run * stride);
        sampler::{name}({arguments}, team);
    }}
}}"""


class _OfModel(Translator):
    """Translates a generated function. All threads write the same results, and share each innermost loop, a sum."""

    def statement(self, node: ast.stmt, declared: set[str]) -> list[str]:
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                return []
            case ast.Assign([_, _, *_] as targets, value):
                return [line for target in targets for line in self.statement(ast.Assign([target], value), declared)]
            case ast.Return():
                return [BARRIER, *super().statement(node, declared)]
            case ast.For(ast.Name(counter), ast.Call(_, bounds), body) if not any(isinstance(x, ast.For) for x in body):
                start, end = ["0", *map(self.expression, bounds)][-2:]
                return summed_loop(counter, start, end, body, declared, self)
        return super().statement(node, declared)


class _OfKernel(ForTeam):
    def call(self, name: str, arguments: list[ast.expr]) -> str:
        match name, arguments:
            case "call_at", [ast.Subscript(_, ast.Name(function)), ast.Tuple(passed)]:
                self.require_team("a call of the model")
                flat = ", ".join(f"flattened({self.expression(argument)})" for argument in passed)
                return f"hamiltonian::{function.lower()}({flat}, team)"
        return super().call(name, arguments)


def _model_function(function: ast.FunctionDef) -> list[str]:
    names = [argument.arg for argument in function.args.args]
    typed = ", ".join(
        f"{_C_TYPES[TYPES.get(name, 'pointer')]} {_OfModel().expression(ast.Name(name))}" for name in names
    )
    body = [BARRIER, *_OfModel().block(function.body, names)]
    return [f"__device__ inline double {function.name}({typed}, Team team) {{", *indented(body), "}"]


@functools.lru_cache(maxsize=64)
def cuda_source(model_source: str, name: str) -> str:
    """Its kernel `take_turns` runs some turns of many calls of the entry of this name."""
    package, functions = kernels(), [x for x in ast.parse(model_source).body if isinstance(x, ast.FunctionDef)]
    source, collective = package.read(name), set(_WORDS)
    structs = [line for kind in package.structs for line in struct(package, kind)]
    definitions = [
        definition(function, _OfKernel(package, "sampler", source.functions, collective))
        for function in source.functions.values()
    ]
    arguments = package.invocation(name, "call->{}")
    return joined(
        [
            [library_source("float64")],
            [f"constexpr int STRIP_LENGTH = {STRIP};", "", beside(__name__, "words.cuh")],
            ["// ---- The model", "", "namespace hamiltonian {"],
            *map(_model_function, functions),
            ["}", "", "// ---- The sampler", "", "namespace sampler {", *structs, *constants(source)],
            *definitions,
            ["}", "", _KERNEL.format(threads=THREADS, struct=name.upper(), name=name, arguments=arguments)],
        ]
    )
