"""The integrator as CUDA source, which follows the functions of a model in the same module.

Each thread has a copy of the run's numbers, and changes it as all the others do.
"""

import ast
import dataclasses
import functools

from replicatk.codegen.printers.integrator.reading import INTEGRATOR, STRUCTS, layout_of, model_function, read
from replicatk.codegen.printers.portable.cuda_source import (
    BARRIER,
    ForTeam,
    constants,
    cpp_name,
    definition,
    members,
    struct,
)

# The functions of `library.cuh` that a team calls together.
_TEAM_SUMS = ("dot", "largest")


@dataclasses.dataclass
class _OfIntegrator(ForTeam):
    context = {"team": "const Team&", "data": "const Data&"}  # noqa: RUF012

    # The functions that the model has.
    model: frozenset[str] = frozenset()

    def type(self, kind: str) -> str:
        return "Run*" if kind == "Run" else super().type(kind)

    def expression(self, node: ast.expr, tightness: int = 0) -> str:
        match node:
            case ast.Attribute(ast.Name("run"), name) if name in layout_of("Run").others:
                return f"run->arrays->{cpp_name(name)}"
        return super().expression(node, tightness)

    def statement(self, node: ast.stmt, declared: set[str]) -> list[str]:
        match node:
            case ast.Expr(ast.Call() as call) if name := model_function(call):
                self.require_team("a call of the model")
                if name not in self.model:  # the run's flags keep it from being called
                    return [f"unreachable({self.listed(call.args)});"]
                return [BARRIER, f"::{name}({self.listed(call.args)}, team, data);"]  # which ends with a barrier
        return super().statement(node, declared)


def _run() -> list[str]:
    """The threads copy only the run's numbers. What never changes stays in one place, so a thread's stack is small."""
    layout = layout_of("Run")
    return [
        *members(INTEGRATOR, "RunNumbers", {member: STRUCTS["Run"][member] for member in layout.numbers}),
        *members(INTEGRATOR, "RunArrays", layout.others),
        "struct Run : RunNumbers { const RunArrays* arrays; };",
        f"static_assert(sizeof(RunNumbers) + sizeof(RunArrays) == {8 * layout.size});",
    ]


@functools.cache
def cuda_source(entry: str, model: frozenset[str]) -> str:
    """It defines `integrate(steps, words, team, data)`, for a model that has these functions."""
    source, collective = read(entry), set(_TEAM_SUMS)
    lines = ["// ---- The integrator", "", "namespace integrator {", *(f"using ::{name};" for name in _TEAM_SUMS)]
    for name in STRUCTS:
        lines += _run() if name == "Run" else struct(INTEGRATOR, name)
    lines += constants(source)
    translator = _OfIntegrator(INTEGRATOR, "integrator", source.functions, collective, model=model)
    for function in source.functions.values():
        lines += ["", *definition(function, translator)]
    lines += [
        "}",
        "",
        "__device__ void integrate(long long steps, Vector<long long> words, Team team, const Data& data) {",
        "    const auto numbers = reinterpret_cast<integrator::RunNumbers*>(words.data);",
        "    integrator::Run run{*numbers, reinterpret_cast<const integrator::RunArrays*>(numbers + 1)};",
        f"    integrator::{entry}(&run, steps, team, data);",
        f"    {BARRIER}",
        "    if (team.rank == 0) *numbers = run;",
        "}",
    ]
    return "\n".join(lines)
