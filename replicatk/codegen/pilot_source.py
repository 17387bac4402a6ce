"""The CUDA source of the default schemes, which on a GPU control their own error inside the kernel.

On the CPU, and wherever these do not apply, Python steers the same steps. The constants of both come from there.
"""

from typing import Any

import numpy as np

from replicatk.codegen import collocation, fixed, langevin, pace
from replicatk.codegen.cuda_source import header
from replicatk.codegen.kernel import Kernel, kernel_for
from replicatk.codegen.loops import WORK
from replicatk.codegen.program import SITES, Program
from replicatk.semantics.run import Observable
from replicatk.semantics.system import System

# The head of each sample's `control`. The host sets the first three. `limit` bounds the step, `longest` is the longest
# that was taken, `row` counts the output times that are done, and `watched` the rows of the trail.
REPORT = ("tolerance", "limit", "may_hold", "t", "steps", "longest", "row", "watched", "has_failed")
CONTROL = 80
# How many times a noisy step can be halved.
LEVELS = 64


def work_rows(program: Program) -> int:
    return 18 if program.noisy else 4 + 3 * collocation.STAGES + program.scalar_count


def notes_size(program: Program) -> int:
    return 3 * program.scalar_count + 2 * (collocation.STAGES * program.scalar_count) ** 2 + LEVELS


def controlled_kernel(system: System, observables: tuple[Observable, ...], backend: str, loop: str | None) -> Kernel:
    """For a run whose step follows a tolerance."""
    return kernel_for(system, observables, backend, "float64", loop, _source if backend == "cupy" else None)


def _source(program: Program) -> str:
    """Nothing, if Python must steer: it keeps the stored histories, and probes the drives of a noisy model."""
    is_noisy = program.loop == "heun" and program.is_autonomous
    if program.memories or not (is_noisy or program.loop is None):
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
        header("cuda_pilot") + "\n",
        header("cuda_langevin" if is_noisy else "cuda_collocation"),
    ]
    return "\n".join(lines)


def _radau(program: Program) -> dict[str, Any]:
    names = ["STAGES", "NODES", "WEIGHTS", "AT_START", "ERROR_CONSTANT", "ITERATION_SHARE", "MAX_ITERATIONS"]
    found = {name: getattr(collocation, name) for name in [*names, "FIRST_STEP"]}
    return found | {"WINDOW": float(collocation.WINDOW), "IS_VECTORIAL": int(program.state[0].extents[-1] == SITES)}


def _langevin(program: Program) -> dict[str, Any]:
    return {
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


def _constant(name: str, value: Any) -> str:
    if not (array := np.asarray(value)).ndim:
        return f"constexpr auto {name} = {array.item()!r};"
    entries = repr(array.tolist()).replace("[", "{").replace("]", "}").replace("}, ", "},\n    ")
    kind, shape = "double" if array.dtype == float else "int", "".join(f"[{size}]" for size in array.shape)
    return f"__device__ const {kind} {name}{shape} = {entries};"
