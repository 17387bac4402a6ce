"""Linear algebra with the Jacobian J in a Krylov space, so that no matrix of the size of y is ever formed.

Stiffness mostly comes from a few fast modes, or from many that share a few rates. A few dimensions take in both.
"""

from replicatk.numerics.integrator.elimination import factorise, solve
from replicatk.numerics.integrator.jacobian import normalise, seed_probe, times_jacobian, usual_nudge
from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.scales import evaluate
from replicatk.numerics.integrator.vectors import add, combine, copy, fill, length, rescale
from replicatk.numerics.portable import Matrix, Vector, dot, each, log, serial

# The residual of a linear system, relative to its solution. The sweeps around it contract no faster.
_RESIDUAL = 0.05
# The dimensions in which a growing mode is looked for.
_SEARCHED = 10


def extend_basis(run: Run, t: float, y: Vector, k: int) -> float:
    """Arnoldi's step: row k of `hessenberg` gets J·basis[k] in the basis. Gives the part along the new vector."""
    new = run.basis[k + 1]
    times_jacobian(run, t, y, run.basis[k], usual_nudge(run), new)
    fill(run.hessenberg[k], 0.0)
    for j in range(k + 1):
        along = dot(new, run.basis[j], 1.0)
        add(new, -along, run.basis[j])
        run.hessenberg[k, j] = along
    rest = normalise(new)
    run.hessenberg[k, k + 1] = rest
    return rest


@serial
def shifted_transpose(out: Matrix, hessenberg: Matrix, factor: float, size: int) -> None:
    """out = 1 + factor·J, in the basis."""
    for i in range(size):
        for j in range(size):
            out[i, j] = factor * hessenberg[j, i] + (1.0 if i == j else 0.0)


def solve_shifted(run: Run, t: float, y: Vector, shift: float, x: Vector) -> bool:
    """Replace x by (1 − shift·J)⁻¹x, by the full orthogonalisation method. Says whether that converged."""
    first, units = run.basis[0], run.units
    for i in each(run.size):
        first[i] = x[i] / units[i]
    size = normalise(first)
    for k in range(len(run.hessenberg)):
        rest = extend_basis(run, t, y, k)
        shifted_transpose(run.small, run.hessenberg, -shift, k + 1)
        factorise(run.small, run.pivots, k + 1)
        solution = run.solution[: k + 1]
        fill(solution, 0.0)
        solution[0] = 1.0
        solve(run.small, run.pivots, k + 1, solution)
        if shift * rest * abs(solution[k]) <= _RESIDUAL * length(solution) or k + 1 == run.size:
            combine(run.nudged, run.zeros, size, solution, run.basis, k + 1)
            nudged = run.nudged
            for i in each(run.size):
                x[i] = nudged[i] * units[i]
            return True
    return False


def growth_rate(run: Run, h: float) -> float:
    """The rate of the fastest growing mode of J, as far as a step h can feel it.

    An implicit method damps every mode that is fast against its step, even one that should grow.
    """
    evaluate(run, run.t, run.y, run.base)
    copy(run.basis[0], run.probes[0])
    seed_probe(run, run.basis[0])
    size, norm = 0, 0.0
    while size < min(_SEARCHED, run.size):
        rest = extend_basis(run, run.t, run.y, size)
        norm = max(norm, length(run.hessenberg[size]))
        size += 1
        if rest <= 1e-5 * norm:  # the space is closed, and the rest is the error of the differences
            break
    if norm * h < 0.1:
        return 0.0

    # exp(J·duration), by squaring a step of Euler's that is short enough to add no growth that counts. The duration
    # is so long that a passing growth does not count either.
    duration = 1e-6 / norm
    shifted_transpose(run.small, run.hessenberg, duration, size)
    logarithm = 0.0
    while duration < 1000 * h:
        largest_row = 1e-300
        for i in range(size):
            combine(run.other_small[i][:size], run.zeros, 1.0, run.small[i], run.small, size)
            largest_row = max(largest_row, length(run.other_small[i][:size]))
        for i in range(size):
            copy(run.small[i][:size], run.other_small[i])
            rescale(run.small[i][:size], 1 / largest_row)
        duration, logarithm = 2 * duration, 2 * logarithm + log(largest_row)
    rate = logarithm / duration
    return rate if rate > 1e-5 * norm else 0.0
