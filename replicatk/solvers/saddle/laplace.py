"""Laplace's limit, T = 0 at n ≠ 0, as a system."""

import numpy as np

from replicatk.codegen.statics.integrands import Integrands
from replicatk.replica.laplace.limit import Laplace
from replicatk.solvers.saddle.quadrature import Quadrature
from replicatk.solvers.saddle.system import MARGINAL, STANDARD, DifferencedSystem, Points, evaluated


class LaplaceSystem(DifferencedSystem):
    """The margin counts as one more mode, so that a branch is seen to end where that vanishes."""

    ansatz: Laplace

    def __init__(self, ansatz: Laplace) -> None:
        super().__init__(ansatz)
        self.unknowns, self.q = list(ansatz.unknowns), []
        self.q_diag = [k for k, x in enumerate(self.unknowns) if x == ansatz.hamiltonian.q_diag]
        self.averages = [k for k in range(len(self.unknowns)) if k not in self.q_diag]
        arguments, margin = [*self.unknowns, *self.parameters], ansatz.margin if ansatz.theory.patterns else 1
        self._equations = Integrands(arguments, [ansatz.free_energy, *(x - y for x, y in ansatz.equations.items())])
        self._margin = Integrands(arguments, [margin, *ansatz.curvatures])
        self._observables = Integrands(arguments, self.observed)

    def values(self, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found = evaluated(self._equations, np.column_stack([x, p]))
        return found[:, 0], np.ones(len(x)), found[:, 1:]

    def margin(self, points: Points) -> np.ndarray:
        """NaN unless each potential has a peak."""
        found = evaluated(self._margin, np.column_stack([points.x, points.p]))
        return np.where((found[:, 1:] > 0).all(axis=1), found[:, 0], np.nan)

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        points = super().points(x, p)
        margin = self.margin(points)
        modes = np.sort_complex(np.column_stack([points.modes, np.nan_to_num(margin, nan=-1)]))
        return points._replace(f=points.f + 0 * margin, modes=modes)

    def admits(self, roots: Points) -> np.ndarray:
        return self.margin(roots) >= -MARGINAL

    def observe(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return evaluated(self._observables, np.column_stack([x, p]))
