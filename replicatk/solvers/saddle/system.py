"""The saddle-point equations of an ansatz as numbers, for a batch of points at once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.arithmetic import Doubles
from replicatk.codegen.integrands import Integrands
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.replica.symmetric import ReplicaSymmetric
from replicatk.replica.theory import Theory
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.potentials import PatternPotential
from replicatk.solvers.saddle.quadrature import Quadrature

STANDARD, STRICT = Quadrature(Doubles(16)), Quadrature(Doubles(25))


class Points(NamedTuple):
    """Values of the unknowns `x` and of the parameters `p`, a row for each point, and what the equations say there."""

    x: np.ndarray
    p: np.ndarray
    f: np.ndarray
    replicon: np.ndarray
    residual: np.ndarray
    jacobian: np.ndarray
    # The eigenvalues of the longitudinal modes, from the lowest real part up.
    modes: np.ndarray

    def at(self, rows: Any) -> "Points":
        return Points(*(part[rows] for part in self))

    def replaced(self, where: np.ndarray, other: "Points") -> "Points":
        """With the rows of `other` where the mask is set."""
        return Points(
            *(
                np.where(where.reshape(-1, *[1] * (new.ndim - 1)), new, old)
                for new, old in zip(other, self, strict=True)
            )
        )

    def store(self, rows: np.ndarray, other: "Points") -> None:
        for part, new in zip(self, other, strict=True):
            part[rows] = new

    @property
    def is_valid(self) -> np.ndarray:
        """A point outside the domain of the free energy takes the logarithm of a negative number."""
        return np.isfinite(self.f)

    @property
    def longitudinal(self) -> np.ndarray:
        return self.modes.real.min(axis=1, initial=np.inf) if self.modes.shape[1] else np.ones(len(self.x))


def concatenated(batches: Sequence[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*batches, strict=True)))


class SaddleSystem:
    def __init__(self, ansatz: ReplicaSymmetric) -> None:
        self.ansatz, h = ansatz, ansatz.hamiltonian
        self.unknowns, self.parameters = ansatz.unknowns, ansatz.parameters
        # The columns of q, q_diag and λ, each empty if that is no unknown, and those of the site averages.
        self.q, self.q_diag, self.multiplier = (
            [k for k, x in enumerate(self.unknowns) if x == symbol]
            for symbol in (h.q, h.q_diag, ansatz.theory.multiplier)
        )
        self.ordinary = [k for k in range(len(self.unknowns)) if k not in self.multiplier]
        self.averages = [k for k in self.ordinary if k not in self.q + self.q_diag]
        self._equations = self.compiled([ansatz.free_energy, ansatz.replicon, *ansatz.residuals, *ansatz.longitudinal])
        self._largest_square = self.compiled([sp.Max(*(value**2 for value in h.spins.values or [sp.S.One]))])

    def compiled(self, outputs: Sequence[sp.Expr]) -> Integrands:
        responses = self.ansatz.responses
        return Integrands([*self.unknowns, *self.parameters], [sp.sympify(x).xreplace(responses) for x in outputs])

    def run(self, code: Integrands, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> np.ndarray:
        """The outputs of some code, a row for each point."""
        if not len(x):
            return np.empty((0, code.size))
        with np.errstate(all="ignore"):
            outputs = quadrature.call(code.function, *x.T, *p.T)
        return np.column_stack([np.broadcast_to(quadrature.xp.array(output), len(x)) for output in outputs])

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        size = len(self.unknowns)
        values = self.run(self._equations, x, p, quadrature)
        is_valid = np.isfinite(np.delete(values, 1, axis=1)).all(axis=1)
        jacobian = np.where(is_valid[:, None, None], values[:, 2 + size :].reshape(len(x), size, size), np.eye(size))
        f = np.where(is_valid, values[:, 0], np.nan)
        return Points(x, p, f, values[:, 1], values[:, 2 : 2 + size], jacobian, self._modes(jacobian))

    def _modes(self, jacobian: np.ndarray) -> np.ndarray:
        reduced = jacobian[:, self.ordinary][:, :, self.ordinary]
        for k in self.multiplier:  # λ follows the others, so as to keep the spins on their sphere
            with np.errstate(all="ignore"):
                reduced = (
                    reduced
                    - jacobian[:, self.ordinary, k, None]
                    * jacobian[:, None, k, self.ordinary]
                    / jacobian[:, k, k, None, None]
                )
        return np.sort_complex(np.linalg.eigvals(np.nan_to_num(reduced)))

    def described(self, p: np.ndarray) -> str:
        return ", ".join(f"{symbol} = {value:.8g}" for symbol, value in zip(self.parameters, p, strict=True))

    def largest_square(self, p: np.ndarray) -> np.ndarray:
        return self.run(self._largest_square, np.zeros((len(p), len(self.unknowns))), p)[:, 0]

    def scales(self, x: np.ndarray, square: np.ndarray) -> np.ndarray:
        """The natural size of each unknown."""
        scales = np.maximum(np.abs(x), np.sqrt(square)[:, None])
        scales[:, self.q + self.q_diag] = square[:, None]
        scales[:, self.multiplier] = np.maximum(np.abs(x[:, self.multiplier]), 1)
        return scales

    def clipped(self, x: np.ndarray, square: np.ndarray) -> np.ndarray:
        """The nearest point with 0 ≤ q ≤ q_diag ≤ the largest s²."""
        x, ceiling = x.copy(), square[:, None]
        if self.q_diag:
            ceiling = x[:, self.q_diag] = np.clip(x[:, self.q_diag], 0, ceiling)
        x[:, self.q] = np.clip(x[:, self.q], 0, ceiling)
        return x

    @functools.cached_property
    def names(self) -> list[tuple[str, int | None]]:
        """The name of each column of `observables`, with its position if it belongs to a family."""
        items = self.ansatz.observables.items()
        return [(name, k) for name, x in items for k in (range(len(x)) if isinstance(x, tuple) else [None])]

    @functools.cached_property
    def residuals(self) -> Integrands:
        return self.compiled(self.ansatz.residuals)

    @functools.cached_property
    def observables(self) -> Integrands:
        """The columns of `names`, and then f, the replicon and the residuals."""
        ansatz = self.ansatz
        members = (x if isinstance(x, tuple) else (x,) for x in ansatz.observables.values())
        return self.compiled(
            [*(x for family in members for x in family), ansatz.free_energy, ansatz.replicon, *ansatz.residuals]
        )


@functools.lru_cache(maxsize=64)
def _systems(ansatz: ReplicaSymmetric, absent: frozenset[PatternPotential]) -> SaddleSystem:
    return SaddleSystem(ReplicaSymmetric(Theory(ansatz.hamiltonian, absent)) if absent else ansatz)


def system_for(ansatz: Any, values: Mapping[sp.Symbol, float] | None = None) -> SaddleSystem:
    """Patterns whose number is 0 at these `values` are left out, and their domain with them."""
    if isinstance(ansatz, Hamiltonian):
        raise UnsupportedModel(
            "the equilibrium of a Hamiltonian may break replica symmetry, which is not supported. Pass "
            "`rk.replicate(H).ansatz(steps=0)`, and check the solution's `.stable`."
        )
    if not isinstance(ansatz, ReplicaSymmetric):
        raise InvalidInput(f"pass an ansatz, such as `rk.replicate(H).ansatz(steps=0)`, not a {type(ansatz).__name__}.")
    absent = frozenset(p for p in ansatz.theory.potentials if sp.sympify(p.load.xreplace(values or {})).is_zero)
    return _systems(ansatz, absent)
