"""The CUDA source of the default schemes, which on a GPU control their own error inside the kernel.

On the CPU, and wherever these do not apply, Python steers the same steps. The constants of both come from there.
"""

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from replicatk.codegen.kernel import Kernel, kernel_for
from replicatk.codegen.lowering.program import SITES, Program
from replicatk.codegen.printers.cuda import cpp
from replicatk.codegen.printers.cuda.source import CudaPrinter, beside
from replicatk.codegen.printers.time_loops import INSIDE, WORK
from replicatk.codegen.schemes import collocation, fixed, langevin, pace
from replicatk.codegen.schemes.drives import SHARES, drives_in
from replicatk.language.indices import Index
from replicatk.language.symbols import declared, t
from replicatk.semantics.observables import Observable
from replicatk.semantics.system import System

# The head of each sample's `control`. The host sets the first three. `limit` bounds the step, `longest` is the longest
# that was taken, `row` counts the output times that are done, and `watched` the rows of the trail.
REPORT = ("tolerance", "limit", "may_hold", "t", "steps", "longest", "row", "watched", "has_failed")
CONTROL, _MOST_DRIVES = 128, 50
# How many times a noisy step can be halved.
LEVELS = 64


def work_rows(program: Program) -> int:
    return 20 if program.noisy else 4 + 3 * collocation.STAGES + program.scalar_count


def notes_size(program: Program) -> int:
    return 3 * program.scalar_count + 2 * (collocation.STAGES * program.scalar_count) ** 2 + LEVELS


def controlled_kernel(system: System, observables: tuple[Observable, ...], backend: str, loop: str | None) -> Kernel:
    """For a run whose step follows a tolerance."""
    return kernel_for(system, observables, backend, "float64", loop, _source if backend == "cupy" else None)


def _source(system: System, program: Program) -> str:
    """Nothing for a map, a stored history, or more drives than `control` has room for, which Python steers."""
    if program.memories or program.loop not in (None, "heun"):
        return ""
    if (is_noisy := program.loop == "heun") and len(drives_in(system.expressions)) > _MOST_DRIVES:
        return ""
    constants = {
        "SCALARS": program.scalar_count,
        "WORK": work_rows(program),
        "CONTROL": CONTROL,
        "NUDGE": collocation.NUDGE,
        "SPREAD": collocation.SPREAD,
        "MAX_STEPS": float(collocation.MAX_STEPS),
    }
    constants |= _langevin(program) if is_noisy else _radau(program)
    lines = [
        "// ---- Error control\n",
        f"#define HAS_SPHERES {int('project' in program.functions)}",
        *(_constant(name, value) for name, value in constants.items()),
        f"struct Report {{ double {', '.join(REPORT)}; }};\n",
        beside(__name__, "pilot.cuh") + "\n",
        *([_drives(system, program), beside(__name__, "drives.cuh") + "\n"] if is_noisy else []),
        beside(__name__, "langevin.cuh" if is_noisy else "collocation.cuh"),
    ]
    return "\n".join(lines)


def _radau(program: Program) -> dict[str, Any]:
    names = ["STAGES", "NODES", "WEIGHTS", "AT_START", "ERROR_CONSTANT", "ITERATION_SHARE", "MAX_ITERATIONS"]
    found = {name: getattr(collocation, name) for name in [*names, "FIRST_STEP"]}
    return found | {"WINDOW": float(collocation.WINDOW), "IS_VECTORIAL": int(program.state[0].extents[-1] == SITES)}


def _langevin(program: Program) -> dict[str, Any]:
    return {
        "IS_AUTONOMOUS": int(program.is_autonomous),
        "INSIDE": INSIDE,
        "SHARES": len(SHARES),
        "NOISY": program.noisy,
        "NOISES": len(program.noisy),
        "GAPS": np.array(langevin.GAPS, float),
        "ATTEMPTS": len(langevin.GAPS),
        "WORTH_HOLDING": langevin.WORTH_HOLDING,
        "MAX_ITERATIONS": langevin.MAX_ITERATIONS,
        "ITERATIONS": pace.ITERATIONS,
        "PROBE": pace.PROBE,
        "BRIDGE": fixed.BRIDGE,
        "FILLED": len(WORK),
        "LEVELS": LEVELS,
    }


def _drives(system: System, program: Program) -> str:
    """The drives as plain functions, so that each thread can probe a step of its own."""
    parameters, extents = (
        {key: f"data.{x}" for key, x in names.items()} for names in (program.parameters, program.extents)
    )
    printer, counts, values = CudaPrinter(replace(program, parameters=parameters, extents=extents)), [], []
    for drive in drives_in(system.expressions):
        indices = declared(Index, drive)
        if drive.free_symbols <= {t, *parameters, *indices} and all(index.period in extents for index in indices):
            lengths = [extents[index.period] for index in indices]
            printer.counters = {
                x: f"wrapped({' // '.join(['member', *lengths[:k]])}, {lengths[k]})" for k, x in enumerate(indices)
            }
            counts.append(" * ".join(lengths) or "1")
            values.append(cpp.expression(ast.parse(printer.real(drive), mode="eval").body))

    def function(head: str, cases: list[str]) -> str:
        body = "".join(f"    if (which == {k}) return {case};\n" for k, case in enumerate(cases))
        return f"__device__ {head} {{\n{body}    return 0;\n}}\n"

    lines = [
        f"constexpr int DRIVES = {len(values)};\n",
        function("int members(int which, const Data& data)", counts),
        function("__noinline__ real drive(int which, int member, real t, const Data& data)", values),
    ]
    return "\n".join(lines)


def _constant(name: str, value: Any) -> str:
    if not (array := np.asarray(value)).ndim:
        return f"constexpr auto {name} = {array.item()!r};"
    entries = repr(array.tolist()).replace("[", "{").replace("]", "}").replace("}, ", "},\n    ")
    kind, shape = "double" if array.dtype == float else "int", "".join(f"[{size}]" for size in array.shape)
    return f"__device__ const {kind} {name}{shape} = {entries};"
