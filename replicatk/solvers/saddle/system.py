"""The saddle-point equations of an ansatz as numbers, for a batch of points at once."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.arithmetic import Doubles
from replicatk.codegen.statics.integrands import Integrands
from replicatk.errors import UnsupportedModel
from replicatk.language.measures import Average, Discrete
from replicatk.replica.action import replicate
from replicatk.replica.symmetric.ansatz import ReplicaSymmetric
from replicatk.replica.theory import Theory
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.potentials import PatternPotential
from replicatk.solvers.saddle.quadrature import Quadrature

ROUGH, STANDARD, STRICT = Quadrature(Doubles(8, digits=7)), Quadrature(Doubles(16)), Quadrature(Doubles(25))
# A mode that is no further below zero than this counts as marginal.
MARGINAL = 1e-9


class Points(NamedTuple):
    """Values of the unknowns `x` and of the parameters `p`, a row for each point, and what the equations say there."""

    x: np.ndarray
    p: np.ndarray
    f: np.ndarray
    replicon: np.ndarray
    residual: np.ndarray
    jacobian: np.ndarray
    # The Jacobian's eigenvalues, from the lowest real part up.
    modes: np.ndarray

    def at(self, rows: Any) -> "Points":
        return Points(*(part[rows] for part in self))

    def store(self, rows: np.ndarray, other: "Points") -> None:
        for part, new in zip(self, other, strict=True):
            part[rows] = new

    @property
    def is_valid(self) -> np.ndarray:
        """A point outside the domain of the free energy takes the logarithm of a negative number."""
        return np.isfinite(self.f)

    @property
    def longitudinal(self) -> np.ndarray:
        return self.modes[:, 0].real if self.modes.shape[1] else np.ones(len(self.x))

    @property
    def is_stable(self) -> np.ndarray:
        """Within replica symmetry."""
        return self.longitudinal >= -MARGINAL


def concatenated(batches: Sequence[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*batches, strict=True)))


def described(names: Iterable[Any], values: Iterable[float]) -> str:
    return ", ".join(f"{name} = {value:.8g}" for name, value in zip(names, values, strict=True))


class System:
    """What the search for roots and the continuation of branches need of some equations."""

    ansatz: Any
    unknowns: list[sp.Symbol]
    # The columns of the overlap and of q_diag, each empty if that is no unknown, and those of the site averages.
    q: list[int]
    q_diag: list[int]
    averages: list[int]
    is_costly = False
    # What rounding leaves of a residual, in natural units.
    rounding = 1e-15

    def __init__(self, ansatz: Any) -> None:
        self.ansatz, self.parameters, values = ansatz, ansatz.parameters, ansatz.hamiltonian.spins.values
        self._square = Integrands(self.parameters, [sp.Max(*(value**2 for value in values or [sp.S.One]))])

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        raise NotImplementedError

    def admits(self, roots: Points) -> np.ndarray:
        """Which roots are solutions. A branch can go on beyond its end, so that the end is a crossing."""
        return roots.is_valid

    def residual(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.points(x, p).residual

    @functools.cached_property
    def names(self) -> list[tuple[str, int | None]]:
        """The name of each column of `observe`, with its position if it belongs to a family."""
        items = self.ansatz.observables.items()
        return [(name, k) for name, x in items for k in (range(len(x)) if isinstance(x, tuple) else [None])]

    @functools.cached_property
    def observed(self) -> list[sp.Expr]:
        return [
            x for value in self.ansatz.observables.values() for x in (value if isinstance(value, tuple) else [value])
        ]

    def observe(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def described(self, p: np.ndarray) -> str:
        return described(self.parameters, p)

    def largest_square(self, p: np.ndarray) -> np.ndarray:
        return evaluated(self._square, p)[:, 0]

    def scales(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The natural size of each unknown."""
        square = self.largest_square(p)[:, None]
        scales = np.maximum(np.abs(x), np.sqrt(square))
        scales[:, self.q + self.q_diag] = square
        return scales

    def clipped(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The nearest point with 0 ≤ q ≤ q_diag ≤ the largest s²."""
        x, ceiling = x.copy(), self.largest_square(p)[:, None]
        if self.q_diag:
            ceiling = x[:, self.q_diag] = np.clip(x[:, self.q_diag], 0, ceiling)
        x[:, self.q] = np.clip(x[:, self.q], 0, ceiling)
        return x

    def overlap(self, share: float, q_diag: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The unknown for q = share · q_diag. A negative share −c stands for q = q_diag − cT."""
        below = np.maximum(1 + share * p[:, :1] / self.largest_square(p)[:, None], 0.5 + share / 10)
        return q_diag * (share if share >= 0 else below)

    def unsigned(self, points: Points) -> np.ndarray:
        """x in natural units, without the signs and the order of the overlaps, in which equivalent solutions differ."""
        x = np.abs(points.x) / System.scales(self, 0 * points.x, points.p)
        x[:, self.averages] = np.sort(x[:, self.averages], axis=1)
        return x


def linearised(
    x: np.ndarray, p: np.ndarray, f: np.ndarray, replicon: np.ndarray, residual: np.ndarray, jacobian: np.ndarray
) -> Points:
    is_valid = np.isfinite(f + residual.sum(axis=1) + jacobian.sum(axis=(1, 2)))
    jacobian = np.where(is_valid[:, None, None], jacobian, np.eye(x.shape[1]))
    modes = np.sort_complex(np.linalg.eigvals(jacobian))
    return Points(x, p, np.where(is_valid, f, np.nan), replicon, residual, jacobian, modes)


class SaddleSystem(System):
    """Replica symmetry at T > 0. The multiplier λ of spherical spins is no unknown: it is solved for at every point."""

    ansatz: ReplicaSymmetric

    def __init__(self, ansatz: ReplicaSymmetric) -> None:
        super().__init__(ansatz)
        h, self.is_spherical = ansatz.hamiltonian, ansatz.theory.multiplier is not None
        self.unknowns = [x for x in ansatz.unknowns if x != ansatz.theory.multiplier]
        self.q, self.q_diag = ([k for k, x in enumerate(self.unknowns) if x == symbol] for symbol in (h.q, h.q_diag))
        self.averages = [k for k in range(len(self.unknowns)) if k not in self.q + self.q_diag]

    @functools.cached_property
    def equations(self) -> Integrands:
        ansatz = self.ansatz
        return self.compiled([ansatz.free_energy, ansatz.replicon, *ansatz.residuals, *ansatz.longitudinal])

    @functools.cached_property
    def is_costly(self) -> bool:  # type: ignore[override]
        """Whether one quadrature stands inside another."""
        integrals = [x.measure for x in self.ansatz.free_energy.atoms(Average) if not isinstance(x.measure, Discrete)]
        return any(measure.psi.has(*(other for other in integrals if other != measure)) for measure in integrals)

    def compiled(self, outputs: Sequence[sp.Expr]) -> Integrands:
        ansatz = self.ansatz
        return Integrands([*ansatz.unknowns, *self.parameters], [sp.S(x).xreplace(ansatz.responses) for x in outputs])

    def run(self, code: Integrands, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> np.ndarray:
        """The outputs of `compiled` code, a row for each point."""
        return evaluated(code, np.column_stack([self.completed(x, p), p]), quadrature)

    def completed(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """With λ as a last column, where there is one."""
        return np.column_stack([x, self._multiplier(x, p)]) if x.shape[1] < len(self.ansatz.unknowns) else x

    @functools.cached_property
    def _constraint(self) -> tuple[Integrands, Integrands]:
        """Code for the averages without λ, and from them for λ's terms of f, its equation and that one's slope."""
        ansatz, given = self.ansatz, [*self.unknowns, *self.parameters]
        _, terms = ansatz.free_energy.as_independent(ansatz.theory.multiplier, as_Add=True)
        outputs = sp.Tuple(terms, ansatz.residuals[-1], ansatz.longitudinal[-1, -1]).xreplace(ansatz.responses)
        fixed = [x for x in sp.ordered(outputs.atoms(Average)) if x.free_symbols <= set(given)]
        names = {average: sp.Dummy(real=True) for average in fixed}
        arguments = [ansatz.theory.multiplier, *given, *names.values()]
        return Integrands(given, fixed), Integrands(arguments, outputs.xreplace(names))

    def _multiplier(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The λ at which s·s/N = 1. That falls as λ grows, from a pole that the root can lie very close to."""
        value, low, high = np.ones(len(x)), np.full(len(x), -np.inf), np.full(len(x), np.inf)
        rows, (averages, constraint) = np.arange(len(x)), self._constraint
        given = np.column_stack([x, p, evaluated(averages, np.column_stack([x, p]))])
        for _ in range(120):
            if not len(rows):
                break
            now = value[rows]
            f, shortfall, slope = evaluated(constraint, np.column_stack([now, given[rows]])).T
            is_above = np.isfinite(f) & (shortfall > 0)
            low[rows], high[rows] = np.where(is_above, low[rows], now), np.where(is_above, now, high[rows])
            with np.errstate(all="ignore"):
                newton = np.where(np.isfinite(f), now - shortfall * (1 - shortfall) / slope, np.nan)  # for N/s·s
                outwards = now + np.where(is_above, -2, 15) * np.maximum(np.abs(now), 1)
                middle = np.where(np.isfinite(low + high)[rows], (low + high)[rows] / 2, outwards)
            value[rows] = np.where((newton >= low[rows]) & (newton <= high[rows]), newton, middle)
            settled = np.abs(value[rows] - now) <= 1e-15 * np.maximum(np.abs(now), 1)
            settled |= np.isfinite(f) & (np.abs(shortfall) < 1e-9) & (value[rows] == newton)
            value[rows[settled & ~(np.abs(shortfall) < 1e-4)]] = np.nan
            rows = rows[~settled & (np.abs(now) < 1e17)]
        return value

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        size = len(self.ansatz.unknowns)
        values = self.run(self.equations, x, p, quadrature)
        residual, jacobian = values[:, 2 : 2 + size], values[:, 2 + size :].reshape(len(x), size, size)
        if self.is_spherical:  # λ follows the others. That also takes its rounding out of their residuals
            with np.errstate(all="ignore"):
                pull = jacobian[:, :-1, -1] / jacobian[:, -1:, -1]
                residual = residual[:, :-1] - pull * residual[:, -1:]
                jacobian = jacobian[:, :-1, :-1] - pull[:, :, None] * jacobian[:, -1:, :-1]
        return linearised(x, p, values[:, 0], values[:, 1], residual, jacobian)

    @functools.cached_property
    def _observables(self) -> Integrands:
        return self.compiled(self.observed)

    def observe(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.run(self._observables, x, p)


def evaluated(code: Integrands, arguments: np.ndarray, quadrature: Quadrature = STANDARD) -> np.ndarray:
    """A row of outputs for each row of arguments."""
    outputs = np.empty((len(arguments), code.size), dtype=arguments.dtype)
    with np.errstate(all="ignore"):
        for column, values in zip(
            outputs.T, quadrature.call(code.function, *arguments.T) if len(outputs) else [], strict=False
        ):
            column[...] = quadrature.xp.array(values)
    return outputs


@functools.lru_cache(maxsize=64)
def _systems(hamiltonian: Hamiltonian, absent: frozenset[PatternPotential]) -> SaddleSystem:
    if (kink := hamiltonian.kink()) is not None:
        raise UnsupportedModel(
            f"the energy `{kink}` has a jump or a corner in its order parameters, so its extrema need not be "
            "stationary points. Smooth it, as with sqrt(m**2 + 1e-8) for Abs(m)."
        )
    return SaddleSystem(ReplicaSymmetric(Theory(hamiltonian, absent)) if absent else replicate(hamiltonian).symmetric)


def system_for(hamiltonian: Hamiltonian, values: Mapping[sp.Symbol, float]) -> SaddleSystem:
    """Patterns whose number is 0 at these `values` are left out, and their domain with them."""
    absent = (p for p in hamiltonian.terms.potentials if sp.sympify(p.load.xreplace(values)).is_zero)
    return _systems(hamiltonian, frozenset(absent))
