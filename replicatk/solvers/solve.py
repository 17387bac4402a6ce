"""`rk.solve` and `rk.branches`."""

from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput, NoSolution, ReplicatkError, UnsupportedModel
from replicatk.runtime.progress import progress_bar
from replicatk.semantics.arrays import as_array
from replicatk.semantics.laws import check_weights
from replicatk.semantics.parameters import Values, checked
from replicatk.solvers.curves import curve
from replicatk.solvers.equilibrium import solve as one_vector
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL, accurate, read_accuracy
from replicatk.solvers.equilibrium.problem import Model, Params, opened
from replicatk.solvers.matrix.equations import HeldValue
from replicatk.solvers.matrix.request import Fix, Request, needs_matrices, read_request
from replicatk.solvers.matrix.solve import Outcome, all_solutions, solutions
from replicatk.solvers.matrix.visiting import with_observables
from replicatk.solvers.saddle.target import Near
from replicatk.solvers.solution import Solution

Along = Mapping[sp.Expr | str, Sequence[float] | np.ndarray]
Observe = Mapping[str, sp.Expr] | None


@overload
def solve(
    ansatz: Model,
    *,
    near: Near | str | None = None,
    observe: Observe = None,
    along: None = None,
    fix: Fix | None = None,
    tol: float | None = None,
    digits: int | None = None,
    params: Params = None,
    **parameters: float,
) -> Solution: ...
@overload
def solve(
    ansatz: Model,
    *,
    near: Near | str | None = None,
    observe: Observe = None,
    along: Along,
    fix: Fix | None = None,
    tol: float | None = None,
    digits: int | None = None,
    params: Params = None,
    **parameters: float,
) -> xr.Dataset: ...
def solve(
    ansatz: Model,
    *,
    near: Near | str | None = None,
    observe: Observe = None,
    along: Along | None = None,
    fix: Fix | None = None,
    tol: float | None = None,
    digits: int | None = None,
    params: Params = None,
    **parameters: float,
) -> Solution | xr.Dataset:
    """The saddle point of the replica free energy, at `T=`, `n=` (0 unless given) and the model's parameters.

    Without `near` it is the physical extremum in q at each m, and of those the one with the lowest f. At n < 0 it is
    the highest of those that are the lowest basin under their own tilt, or else a mixture of basins that tie.

    Parameters
    ----------
    ansatz : Hamiltonian or ansatz
        A Hamiltonian stands for its equilibrium, with replica symmetry broken as far as needed. An ansatz from
        `rk.replicate(H).ansatz(steps)` fixes the number of steps, and its solution may be unstable.
    near : dict or {"informed", "uninformed"}, optional
        `{m[0]: 1}` takes the closest solution in which what is named is non-zero with that sign, and the other overlaps
        vanish. With steps it can name a level, as "q[0]". "informed" is the fixed point that state evolution reaches
        from the teacher, and "uninformed" that from an infinitesimal overlap with it.
    observe : dict of str to expression, optional
        Intensive functions of inner products, site sums and pattern sums. Each is averaged in one replica.
    along : dict of one parameter to an array, optional
        Solve at each of these values. The key may also be a site average, which is then held at them.
    fix : dict of site average to float, optional
        Hold these averages. f is then the constrained free energy.
    tol : float, optional
        It raises unless f is good to this, which is relative where |f| > 1. The default is 1e-9, and 1e-8 for a
        continuous solution. Beside a recovery it allows for the rounding of the large conjugates, up to 1e-5.
    digits : int, optional
        Evaluate a replica-symmetric solution of one vector of spins to this many digits, with mpmath.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **parameters : float
        `T`, `n` and the parameters of the model.

    Returns
    -------
    Solution or xarray.Dataset
        With `along`, a dataset with each quantity and its error. A point without a solution holds NaN.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> H = rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum() / 2)
    >>> round(rk.solve(H, T=1.5).q, 6)
    0.139618
    >>> rk.solve(H, along={"T": [1.5, 2.0]})["magnetization"].values.round(4)
    array([0.3053, 0.2408])
    """
    tol, digits = read_accuracy(tol, digits)
    if observe is None and along is None and fix is None and not needs_matrices(ansatz, near):
        return one_vector.solve(ansatz, near, tol, digits, parameters, params)  # type: ignore[arg-type]
    request, points, varied = _read_arguments(ansatz, near, observe, along, fix, parameters, params)
    if needs_matrices(ansatz, near, request.fixed):
        _refuse_digits(digits)
        outcomes = [_checked(x, tol) for x in solutions(request, points, tol or LIMIT_TOL)]
    else:
        outcomes = _one_by_one(ansatz, near, request, points, tol, digits)  # type: ignore[arg-type]
    if varied is not None:
        return curve(varied.name, [values[varied] for values in points], outcomes, isinstance(varied, HeldValue))
    if not isinstance(outcomes[0], Solution):
        raise outcomes[0]
    return outcomes[0]


def branches(
    ansatz: Model,
    *,
    observe: Observe = None,
    fix: Fix | None = None,
    tol: float | None = None,
    digits: int | None = None,
    params: Params = None,
    **parameters: float,
) -> list[Solution]:
    """Every solution that a wide search finds.

    Under replica symmetry that includes the unstable ones. Otherwise it is the best solution of each phase.

    Parameters
    ----------
    ansatz : Hamiltonian or ansatz
        A Hamiltonian gives each phase as many steps as it needs.
    observe : dict of str to expression, optional
        Further quantities to average, as in `rk.solve`.
    fix : dict of site average to float, optional
        Hold these averages.
    tol : float, optional
        The accuracy that each f must have.
    digits : int, optional
        Evaluate replica-symmetric solutions to this many digits.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **parameters : float
        `T`, `n` and the parameters of the model.

    Returns
    -------
    list of Solution
        From the lowest f up.

    Examples
    --------
    >>> import replicatk as rk
    >>> s = rk.Spins("s")
    >>> magnet = rk.replicate(rk.Hamiltonian(-s.sum() ** 2 / (2 * rk.N))).ansatz()
    >>> [round(solution.magnetization, 4) for solution in rk.branches(magnet, T=0.5)]
    [0.9575, -0.9575, 0.0]
    """
    tol, digits = read_accuracy(tol, digits)
    if observe is None and fix is None and not needs_matrices(ansatz, None):
        return one_vector.branches(ansatz, tol, digits, parameters, params)
    request, (values,), _ = _read_arguments(ansatz, None, observe, None, fix, parameters, params)
    if needs_matrices(ansatz, None, request.fixed):
        _refuse_digits(digits)
        return [accurate(solution, tol) for solution in all_solutions(request, values, tol or LIMIT_TOL)]
    found = one_vector.branches(ansatz, tol, digits, {}, _of_the_model(ansatz, values))
    return [with_observables(request, values, solution) for solution in found]


def _read_arguments(
    model: Model,
    near: Near | str | None,
    observe: Observe,
    along: Along | None,
    fix: Fix | None,
    keywords: Mapping[str, float],
    params: Params,
) -> tuple[Request, list[Values], sp.Symbol | None]:
    """The request, the values of all parameters at each point, and the parameter that varies."""
    if not isinstance(fix, Mapping | None):
        raise InvalidInput(f"`fix` must be a dict from site averages to their values, such as {{m: 0.5}}, not {fix!r}.")
    if along is not None and (not isinstance(along, Mapping) or len(along) != 1):
        raise InvalidInput("`along` must give the values of one parameter, such as {alpha: np.linspace(0.2, 5, 50)}.")
    held, varied, grid = list(fix or {}), None, np.zeros(0)
    request = read_request(model, near, held, observe)
    for key, numbers in (along or {}).items():
        name = key.name if isinstance(key, sp.Symbol) else key
        if (
            varied := next((x for x in request.parameters if x.name == name and not isinstance(x, HeldValue)), None)
        ) is None:
            request = read_request(model, near, [*held, key], observe)
            varied = request.fixed[-1].value
        if (grid := np.atleast_1d(as_array(numbers, "the values in `along`"))).ndim != 1 or not grid.size:
            raise InvalidInput(f"`along` must give a list of values for `{key}`.")
    pairs = zip(request.fixed, (fix or {}).values(), strict=False)
    fixed = {own.value: checked(own.value, value) for own, value in pairs}
    values = request.read(keywords, params, (*fixed, *filter(None, [varied]))) | fixed
    if varied is None:
        return request, [values], None
    points: list[Values] = [values | {varied: checked(varied, value)} for value in grid.tolist()]
    for point in points:
        check_weights([request.hamiltonian.expr], point)
    return request, points, varied


def _of_the_model(model: Model, values: Values) -> dict[sp.Symbol | str, float]:
    """Without the parameters that only the observables have, and those that `.subs` has set."""
    problem = opened(model)
    return {x: values[x] for x in problem.parameters if x not in dict(problem.substituted)}


def _one_by_one(
    model: Model, near: Near | None, request: Request, points: Sequence[Values], tol: float | None, digits: int | None
) -> list[Outcome]:
    found: list[Outcome] = []
    with progress_bar(len(points), "solutions", None if len(points) > 1 else False) as bar:
        for values in points:
            try:
                solution = one_vector.solve(model, near, tol, digits, {}, _of_the_model(model, values))
                found.append(with_observables(request, values, solution))
            except (NoSolution, UnsupportedModel) as refusal:
                found.append(refusal)
            bar.update()
    return found


def _checked(outcome: Outcome, tol: float | None) -> Outcome:
    try:
        return accurate(outcome, tol) if isinstance(outcome, Solution) else outcome
    except ReplicatkError as refusal:
        return refusal


def _refuse_digits(digits: int | None) -> None:
    if digits is not None:
        raise UnsupportedModel(
            "`digits` needs one vector of spins, without `fix` or a start from a teacher. Leave it out: the default "
            "gives about 12."
        )
