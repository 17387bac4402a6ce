"""A root as a solution: its values, each with a bound on its numerical error."""

import functools
import math
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.codegen.statics.machine import STRICT, Digits
from replicatk.errors import NoSolution
from replicatk.language.symbols import T
from replicatk.numerics.errors import EstimatedRoot, Sensitivity
from replicatk.numerics.formulas.calculus import roundings
from replicatk.numerics.formulas.graph import Formula, lowest_eigenvalue, maximum, sqrt, total
from replicatk.replica.symmetric.ansatz import ReplicaSymmetric
from replicatk.replica.theory import Theory
from replicatk.solvers.saddle.equations import Quantities
from replicatk.solvers.saddle.system import LaplaceSystem, Saddles, TreeAnsatz, at_low_temperature, described, named
from replicatk.solvers.saddle.tree_code import Named, TreeCode
from replicatk.solvers.solution import SYMMETRIC, Solution

# What rounding leaves of a number of the order of 1 that comes from quadratures, and of one that comes from tables.
_ROUNDING, TABLE_ROUNDING = 4e-15, 2e-14
# A mode is a difference of larger terms, and ψ″ is less exact in a table than ψ′ is.
_MODE_ROUNDINGS = 500
# The least error of a mode that comes from differences.
_DIFFERENCED_MODE = 1e-8
# An overlap that changes no sum, and whose third power is still a double.
_BESIDE_ZERO = 1e-100
# The digits beyond those asked for with which the two quadratures work, and those that the errors count on.
_ROUGH_GUARD, _FINE_GUARD, _COUNTED_GUARD = 10, 15, 9

# What one step at a fixed break tells of the states that it selects.
OF_THE_STATES = ("state_f", "complexity")

Numbers = dict[str, np.ndarray | float]


class _Report:
    """The functions behind the solutions of one tree.

    `fixed` has the levels whose breaks cannot move, and `has_tilt` says whether one of those is not 0.
    """

    def __init__(self, code: TreeCode, fixed: tuple[int, ...], has_tilt: bool) -> None:
        self.code, self.equations, self.coordinates = code, code.equations, code.coordinates
        z, equations = self.coordinates, self.equations
        self.rounding = TABLE_ROUNDING if z.uses_chi else _ROUNDING
        self.size, quantities = len(z.unknowns), self._quantities(fixed, has_tilt)
        # Up to here they can be had to many digits.
        self.exact = Named(quantities).formulas
        if equations.is_differentiable:
            quantities["longitudinal"] = lowest_eigenvalue(equations.jacobian)
        self.named = Named(quantities)
        floors = [
            maximum(1, sqrt(z.square)) * (_MODE_ROUNDINGS if z.uses_chi and name.startswith("replicon") else 1)
            for name, value in quantities.items()
            for _ in (value if isinstance(value, list) else [value])
        ]
        # A bound counts about four roundings for each number.
        noise = [floor + error / 4 for floor, error in zip(floors, roundings(self.named.formulas), strict=True)]
        self.values = code.function([*equations.residuals, *self.named.formulas])
        self.anomalous = functools.cache(self._anomalous)
        self._with_noise = code.function([*equations.residuals, *self.named.formulas, *noise, *z.sizes, *z.differences])

    def at_the_root(self, arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The row of `values`; the rounding of each quantity; and the size and the difference of each unknown."""
        row, count = self._with_noise.at(arguments), self.values.size
        first = len(row) - 2 * self.size
        return row[:count], self.rounding * row[count:first], row[first : first + self.size], row[first + self.size :]

    def _quantities(self, fixed: tuple[int, ...], has_tilt: bool) -> Quantities:
        """Without any step, what has an entry for each level is a number."""
        z, tree, equations = self.coordinates, self.code.tree, self.equations
        found = {"f": equations.f, **equations.observables}
        found |= {"replicons": equations.replicons, "replicon": equations.replicons[-1]}
        # The change of f as all fixed tilts y grow by the same share.
        growth = total(z.tilts[level] * equations.by_tilt[level] for level in fixed)
        if tree.is_cold and has_tilt:  # the energy is the slope of βf at fixed x = T y
            found["energy"] = equations.f + growth
            found.pop("entropy", None)  # (energy − f)/T diverges
        if z.steps == 1 and fixed:  # Monasson's ∂(y f)/∂y and y² ∂f/∂y
            tree.hamiltonian.check_free(*OF_THE_STATES)
            found |= {"state_f": equations.f + growth, "complexity": z.tilts[1] * growth}
        if not (z.uses_chi and tree.has_noise):
            del found["chi"]
        if not z.steps:
            del found["x"], found["beta_x"], found["replicons"]
            found |= {name: found[name][0] for name in per_level(tree.theory)}  # type: ignore[index]
        return found

    @functools.cached_property
    def in_digits(self) -> tuple[RowFunction, RowFunction]:
        return self.code.function(self.equations.residuals), self.code.function(self.exact)

    @functools.cached_property
    def anomalous_of_averages(self) -> RowFunction:
        return self.code.function(self.equations.anomalous_of_averages())

    def _anomalous(self, ansatz: ReplicaSymmetric) -> RowFunction:
        """The lowest of the modes that the ansatz prints, and its rounding."""
        z, equations, multiplier = self.coordinates, self.equations, ansatz.theory.multiplier
        known: dict[sp.Basic, Formula] = dict(equations.order_parameters)
        if equations.multiplier is not None:
            known[multiplier] = equations.multiplier / z.formula(T)
        formula = z.formula.extended(known)
        lowest = lowest_eigenvalue(map(formula.each, ansatz.anomalous.xreplace(ansatz.responses).tolist()))
        return self.code.function([lowest, *roundings([lowest])])


_report = functools.lru_cache(maxsize=256)(_Report)


def per_level(theory: Theory) -> list[str]:
    """q, and r for each family of patterns."""
    return ["q", *("r" + term.suffix for term in theory.patterns)]


@np.errstate(all="ignore")
def tree_solution(
    code: TreeCode,
    ansatz: TreeAnsatz,
    x: np.ndarray,
    p: np.ndarray,
    held: np.ndarray | None = None,
    jacobian: np.ndarray | None = None,
    digits: int | None = None,
) -> Solution:
    """At the unknowns x, of which those that are `held` have no equation. `jacobian` is given where it is exact."""
    root = _Measurement(code, x, p, np.ones(len(x), dtype=bool) if held is None else ~held, jacobian, digits)
    if isinstance(ansatz, ReplicaSymmetric) and jacobian is not None:
        root.add_exact_modes(ansatz)
    else:
        root.add_what_chi_hides()
        root.add_modes_from_differences(ansatz)
    steps = code.coordinates.steps
    kind = {0: SYMMETRIC, 1: "one-step"}.get(steps, f"{steps}-step")
    modes = root.modes if root.modes.imag.any() else root.modes.real
    return Solution(ansatz, named(code.coordinates.parameters, p), root.values, root.errors, modes, kind)


class _Reading(NamedTuple):
    """The residuals and the quantities at a root, from the finer of two quadratures."""

    residuals: np.ndarray
    values: np.ndarray
    # How far the two quadratures differ in the residuals, and then in the quantities.
    gaps: np.ndarray
    # What rounding leaves of each quantity, and the factor by which the arithmetic is finer than that of doubles.
    noise: np.ndarray
    gain: float = 1.0


class _Measurement:
    """The `values` at one root by their names, and their `errors`."""

    def __init__(
        self,
        code: TreeCode,
        x: np.ndarray,
        p: np.ndarray,
        free: np.ndarray,
        jacobian: np.ndarray | None,
        digits: int | None,
    ) -> None:
        self.code, self.x, self.p, self.free, self.arguments = code, x, p, free, np.concatenate([x, p])
        self.report = _report(code, *self._fixed_breaks())
        # A row has the residuals and then the quantities, of which f is the first. Held unknowns have no residual.
        self._kept = np.concatenate([free, np.ones(len(self.report.named.formulas), dtype=bool)])
        standard, noise, sizes, differences = self.report.at_the_root(self.arguments)
        reading = self._in_doubles(standard, noise)
        root = EstimatedRoot(self._beside, x[free], standard[self._kept], sizes[free], differences[free])
        self.around = Sensitivity(root, jacobian)
        if digits is not None and jacobian is not None:
            reading = self._in_digits(reading, jacobian, digits)

        # How large the true residuals may be, and so how far the root may be off.
        self.misfit = (np.abs(reading.residuals) + 2 * reading.gaps[: len(x)])[free]
        self.misfit += reading.gain * self.report.rounding * np.maximum(np.abs(root.x), root.sizes)
        errors = 2 * (reading.gaps[len(x) :] + reading.noise) + self.around.errors(self.misfit, reading.gain)
        errors[np.abs(reading.values) == np.inf] = 0  # at T = 0 a replicon can be −∞
        # A value that is lost in its error is 0, and adding 0.0 takes the sign off that.
        values = np.where(np.abs(reading.values) < errors / 10, 0 * reading.values, reading.values) + 0.0
        self.values, self.errors = _by_name(self.report.named, values), _by_name(self.report.named, errors)

    @functools.cached_property
    def modes(self) -> np.ndarray:
        matrix = self.around.jacobian
        return np.sort_complex(np.linalg.eigvals(matrix) if len(matrix) > 1 else matrix.ravel())

    def _in_doubles(self, standard: np.ndarray, noise: np.ndarray) -> _Reading:
        size, strict = len(self.x), self.report.values.at(self.arguments, STRICT)
        if not np.isfinite(standard[size] + strict[size]):
            where = described(named(self.code.coordinates.parameters, self.p))
            cure = at_low_temperature(self.p[0]) or " Move away from this point."
            raise NoSolution(f"an average does not converge at {where}.{cure}")
        return _Reading(strict[:size], strict[size:], np.abs(strict - standard), noise)

    def _in_digits(self, doubles: _Reading, jacobian: np.ndarray, digits: int) -> _Reading:
        """The quantities that can be had only in doubles stay as they are."""
        size, exact = len(self.x), slice(len(self.report.exact))
        rough, fine = _with_digits(self.report, self.arguments, jacobian, digits)
        gain = 10.0 ** (15 - digits - _COUNTED_GUARD)
        values, gaps, noise = doubles.values.astype(object), doubles.gaps.copy(), doubles.noise.copy()
        values[exact] = fine[size:]
        gaps[: len(fine)] = np.abs(fine - rough).astype(float)
        noise[exact] *= gain
        return _Reading(fine[:size].astype(float), values, gaps, noise, gain)

    def _fixed_breaks(self) -> tuple[tuple[int, ...], bool]:
        """The levels whose breaks the ansatz or the point holds, and whether one of those is not 0."""
        code, steps = self.code, self.code.coordinates.steps
        if not steps:
            return (), False
        is_free = np.array(code.coordinates.is_free[1:], dtype=bool)
        is_free[is_free.copy()] = self.free[code.columns.tilts]
        tilts = code.levels.at(self.arguments)[steps + 2 : -1]
        return tuple((1 + np.flatnonzero(~is_free)).tolist()), bool(tilts[~is_free].any())

    def _beside(self, unknowns: np.ndarray) -> np.ndarray:
        rows = np.repeat(self.arguments[None], len(unknowns), axis=0)
        rows[:, : len(self.x)][:, self.free] = unknowns
        return self.report.values(rows)[:, self._kept]

    def add_exact_modes(self, ansatz: ReplicaSymmetric) -> None:
        self.errors["longitudinal"] += _MODE_ROUNDINGS * _ROUNDING * np.abs(self.around.jacobian).max(initial=1)
        self._add_anomalous(ansatz)

    def _add_anomalous(self, ansatz: ReplicaSymmetric) -> None:
        lowest, rounding = self.report.anomalous(ansatz).at(self.arguments).tolist()
        if math.isnan(lowest):  # a mode such as m²/√(m² + m′²) has a limit at m = 0, but no value
            beside = self.arguments.copy()
            beside[self.code.columns.averages] += _BESIDE_ZERO
            lowest, rounding = self.report.anomalous(ansatz).at(beside).tolist()
        self.errors["anomalous"] = error = self.errors["longitudinal"] + _MODE_ROUNDINGS * _ROUNDING * rounding
        self.values["anomalous"] = 0.0 if abs(lowest) < error / 10 else lowest

    def add_modes_from_differences(self, ansatz: TreeAnsatz) -> None:
        self.values["longitudinal"] = float(self.modes.real.min()) if len(self.modes) else 1.0
        self.errors["longitudinal"] = self.around.mode_error(self.misfit) + _DIFFERENCED_MODE
        (temperature, n), averages = self.p[:2], self.code.columns.averages
        if isinstance(ansatz, ReplicaSymmetric) and temperature:
            self._add_anomalous(ansatz)
            if n == 0:  # the two kinds of mode agree, and the printed one cancels at so low a T
                self.values["anomalous"] = self.values["longitudinal"]
                self.errors["anomalous"] = self.errors["longitudinal"]
        # A negative n holds down the response of all replicas together, but not that of one block of them.
        elif n < 0 < temperature and len(vanishing := np.flatnonzero(np.abs(self.x[averages]) < 1e-9)):
            matrix = self.report.anomalous_of_averages.at(self.arguments, STRICT).reshape(len(averages), -1)
            self.values["anomalous"] = float(np.linalg.eigvals(matrix[np.ix_(vanishing, vanishing)]).real.min())
            self.errors["anomalous"] = _DIFFERENCED_MODE

    def add_what_chi_hides(self) -> None:
        """A χ that has stopped at its least value may be 0. f can go as √χ, and the other values with it."""
        (column,) = self.code.columns.innermost
        if self.x[column] >= 1.01 * self.code.units(self.p).least_chi:
            return
        change = 4 * abs(self.around.slopes[column, np.count_nonzero(self.free)])
        magnitude = self.code.evaluate(self.arguments).magnitude
        for name, value in self.values.items():
            size = np.abs(np.nan_to_num(value, neginf=0))
            self.errors[name] = self.errors[name] + change * (1 if name == "f" else 100 * (1 + size) / magnitude)
        self.errors["chi"] += self.x[column]


def _by_name(named: Named, numbers: np.ndarray) -> Numbers:
    plain = numbers.tolist()
    return {name: numbers[place] if isinstance(place, slice) else plain[place] for name, place in named.places.items()}


_digits = functools.cache(Digits)


def _with_digits(
    report: _Report, arguments: np.ndarray, jacobian: np.ndarray, digits: int
) -> tuple[np.ndarray, np.ndarray]:
    """The residuals and the quantities from two quadratures. Each parameter is the decimal that was typed.

    The root is polished by Newton's method, for which the Jacobian in doubles gains a dozen digits a step.
    """
    rough, fine, size = _digits(digits + _ROUGH_GUARD), _digits(digits + _FINE_GUARD), report.size
    residuals, _ = report.in_digits
    exact, inverse = rough.array(list(map(repr, arguments.tolist()))), np.linalg.pinv(jacobian, rcond=1e-300)
    for _ in range(rough.digits // 3 if size else 0):
        step = inverse @ residuals.in_digits(exact, rough).astype(float)
        exact[:size] -= rough.array(step)
        if (np.abs(step) <= 10.0 ** (6 - rough.digits) * np.maximum(np.abs(arguments[:size]), 1)).all():
            break
    first, second = (
        np.concatenate([function.in_digits(numbers.array(exact), numbers) for function in report.in_digits])
        for numbers in (rough, fine)
    )
    return first, rough.array(second)


def laplace_solution(system: LaplaceSystem, root: Saddles) -> Solution:
    """All its averages are finite sums. Only the last mode comes from differences."""
    values: Numbers = {"f": float(root.f[0]) + 0.0}
    for (name, position), (value,) in system.observe(root).items():
        values[name] = float(value) + 0.0 if position is None else np.append(values.get(name, []), value + 0.0)
    values |= {"margin": float(root.margin[0]), "replicon": 1.0}
    errors: Numbers = {name: TABLE_ROUNDING * np.maximum(np.abs(value), 1) for name, value in values.items()}
    values["longitudinal"], errors["longitudinal"] = min(float(root.longitudinal[0]), 1.0), _DIFFERENCED_MODE
    modes = np.real_if_close(np.sort_complex(np.append(root.modes[0], root.margin)))
    return Solution(system.ansatz, named(system.parameters, root.p[0]), values, errors, modes)
