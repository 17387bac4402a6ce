"""Linear algebra with the Jacobian J in a Krylov space, so that no matrix of the size of y is ever formed.

Stiffness mostly comes from a few fast modes, or from many that share a few rates. A few dimensions take in both.
Where each site has a fast rate of its own, the `row_rates` r of J take it out: the space is then built from
(J + r)/(1 + shift·r), which divides each row of 1 − shift·J by 1 + shift·r.
"""

from replicatk.numerics.integrator.elimination import factorise, solve
from replicatk.numerics.integrator.jacobian import normalise, times_jacobian, usual_nudge
from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.vectors import add, combine, copy, fill, length
from replicatk.numerics.portable import Matrix, Vector, dot, each, numbered, serial, sqrt

# The residual of a linear system, relative to its solution. The sweeps around it contract no faster.
_RESIDUAL = 0.05
# How many products give the row rates, and after how many steps it is tried again whether they help.
_ROW_PROBES, _COMPARISON_GAP = 3, 8
# Scaled rows may magnify a vector by this factor. The sweeps then still contract, at the residual above.
_LONGEST_SOLUTION = 10.0


def extend_basis(run: Run, t: float, y: Vector, shift: float, k: int) -> float:
    """Arnoldi's step: row k of `hessenberg` gets J·basis[k] in the basis. Gives the part along the new vector."""
    last, new, row_rates = run.basis[k], run.basis[k + 1], run.row_rates
    times_jacobian(run, t, y, last, usual_nudge(run), new)
    if shift > 0:
        for i in each(run.size):
            new[i] = (new[i] + row_rates[i] * last[i]) / (1 + shift * row_rates[i])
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


def solve_in_basis(run: Run, t: float, y: Vector, shift: float, residual: float) -> int:
    """Solve the scaled system for the first vector of the basis, by the full orthogonalisation method.

    The answer is left in `run.solution`, in that basis. This gives its dimension, or one more than there is room for.
    """
    size = normalise(run.basis[0])
    for k in range(len(run.hessenberg)):
        rest = extend_basis(run, t, y, shift, k)
        shifted_transpose(run.small, run.hessenberg, -shift, k + 1)
        factorise(run.small, run.pivots, k + 1)
        solution = run.solution[: k + 1]
        fill(solution, 0.0)
        solution[0] = size
        solve(run.small, run.pivots, k + 1, solution)
        if shift * rest * abs(solution[k]) <= residual * length(solution) or k + 1 == run.size:
            return k + 1
    return len(run.hessenberg) + 1


def dimensions_needed(run: Run, t: float, y: Vector, shift: float, x: Vector) -> int:
    first, units, row_rates = run.basis[0], run.units, run.row_rates
    for i in each(run.size):
        first[i] = x[i] / (units[i] * (1 + shift * row_rates[i]))
    return solve_in_basis(run, t, y, shift, _RESIDUAL * run.laxity)


def measure_row_rates(run: Run, t: float, y: Vector) -> None:
    """The length of each row of J, from its products with a few random vectors."""
    row_rates, probe, product, signs = run.row_rates, run.basis[0], run.basis[1], run.signs
    fill(row_rates, 0.0)
    for turn in range(_ROW_PROBES):
        for i in numbered(run.size):
            probe[i] = signs[(i + turn * run.size // _ROW_PROBES) % run.size]
        times_jacobian(run, t, y, probe, usual_nudge(run) / sqrt(float(run.size)), product)
        for i in each(run.size):
            row_rates[i] += (product[i] / probe[i]) ** 2 / _ROW_PROBES
    for i in each(run.size):
        row_rates[i] = sqrt(row_rates[i])


def is_well_scaled(run: Run, t: float, y: Vector, shift: float) -> bool:
    """Whether no mode is far slower than the rows that it lies in. A small residual would hide the error of such a one.

    A random vector has a share of about 1/√size along it, so the solution for that vector would be long.
    """
    copy(run.basis[0], run.signs)
    normalise(run.basis[0])
    count = solve_in_basis(run, t, y, shift, 0.01 / sqrt(float(run.size)))
    return count <= len(run.hessenberg) and length(run.solution[:count]) < _LONGEST_SOLUTION


def choose_row_rates(run: Run, t: float, y: Vector, shift: float, x: Vector) -> None:
    """Scaling the rows would scatter the rates of a few collective modes, so both ways are tried on this system."""
    fill(run.row_rates, 0.0)
    run.scales_rows, run.compared_at = False, run.steps
    plain = dimensions_needed(run, t, y, shift, x)
    if plain > _ROW_PROBES:
        measure_row_rates(run, t, y)
        run.scales_rows = dimensions_needed(run, t, y, shift, x) < plain and is_well_scaled(run, t, y, shift)
        if not run.scales_rows:
            fill(run.row_rates, 0.0)


def solve_shifted(run: Run, t: float, y: Vector, shift: float, x: Vector, is_first: bool) -> bool:
    """Replace x by (1 − shift·J)⁻¹x, and say whether that converged. `is_first` holds once in each trial."""
    if is_first and (run.failures > 0 or run.steps >= run.compared_at + _COMPARISON_GAP):
        choose_row_rates(run, t, y, shift, x)
    elif is_first and run.scales_rows:
        measure_row_rates(run, t, y)
    count = dimensions_needed(run, t, y, shift, x)
    if count > len(run.hessenberg):
        return False
    nudged, units = run.nudged, run.units
    combine(nudged, run.zeros, 1.0, run.solution, run.basis, count)
    for i in each(run.size):
        x[i] = nudged[i] * units[i]
    return True
