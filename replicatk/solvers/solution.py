"""A saddle point as the user sees it, with an error for each number, whichever method found it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.symbols import T, n
from replicatk.language.vectors import VectorExpr
from replicatk.plotting.phases import plot_overlap, plot_peaks
from replicatk.results.netcdf import Result
from replicatk.results.parts import joined, part
from replicatk.semantics.arrays import as_array
from replicatk.semantics.channels import entries_in, in_entries
from replicatk.semantics.parameters import whole_number
from replicatk.solvers.records import fields_of, record_of

SYMMETRIC, CONTINUOUS, WEAK = "replica symmetric", "continuous", "weakly broken"
# The kind of a solution in which several basins tie, and the prefix of what it has for each of them.
MIXTURE, BASIN = "mixture", "basin_"
# The value that marks a single basin at n < 0 which is not the equilibrium, or may not be.
UNDERCUT = "undercut"

# What it means if each kind of mode is negative.
_MODES = {
    "replicon": "the replicon is negative, so replica symmetry is broken further and f is not the true free energy",
    "longitudinal": "a longitudinal mode is negative, so this is not a physical extremum of f",
    "anomalous": "an anomalous mode is negative, so a replica gains by leaving the others",
}
_FURTHER = {
    "replicons": "the replicon of an outer level is negative, so that level splits",
    UNDERCUT: "the tilted disorder is set against this basin and can leave another one lower, so the equilibrium is a "
    "mixture outside this ansatz. Solve the Hamiltonian for that, or pass `near=` for this basin alone",
}


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Result):
    """Each quantity is an attribute and an item: `solution.q`, `solution["m"][0]`, `solution[m[0]]`.

    With broken replica symmetry, `q` and `r` have an entry for each level, and `x` one for each break between them.
    """

    ansatz: Any
    parameters: Mapping[str, float]
    values: Mapping[str, Any]
    # A bound on the numerical error of each value.
    errors: Mapping[str, Any]
    # The eigenvalues of the modes that stay within the ansatz, from the lowest real part up.
    modes: np.ndarray
    # "replica symmetric", "one-step", "2-step", …, "continuous", "weakly broken" or "mixture".
    kind: str = SYMMETRIC
    # At a first-order transition, the other solution.
    coexisting: "Solution | None" = None

    tag = "solution"

    def _dataset(self) -> xr.Dataset:
        other = {} if self.coexisting is None else {"coexisting": record_of(self.coexisting)}
        return joined({"": record_of(self), **other})

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Solution":
        has_other = "coexisting.f" in data and data["coexisting.f"].notnull()
        other = cls(**fields_of(part(data, "coexisting"))) if has_other else None
        return cls(**fields_of(data), coexisting=other)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The numbers of a private mpmath context do not pickle.
        is_plain = isinstance(self.f, float)
        return super().__reduce_ex__(protocol) if is_plain else (Solution.from_dataset, (self.to_dataset(),))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, sp.Expr) and (average := self.ansatz.hamiltonian.average_called(key)) is not None:
            value = self.values[average.name]
            return value if average.position is None else value[average.position]
        if str(key) == "x":
            return self.x
        if str(key) not in self.values:
            raise InvalidInput(f"this solution has no `{key}`. It has: {', '.join(self.values)}.")
        return self.values[str(key)]

    def __getattr__(self, name: str) -> Any:
        values = self.__dict__.get("values", {})  # there are none yet while it is unpickled
        if name not in values:
            raise AttributeError(f"this solution has no `{name}`. It has: {', '.join(values)}.")
        return values[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.values]

    @property
    def vectors(self) -> list[VectorExpr]:
        """Those that q, q_diag and chi are matrices over, if there are several."""
        return [vector.written for vector in self.ansatz.hamiltonian.vectors]

    def overlap(self, first: VectorExpr, second: VectorExpr) -> np.ndarray | float:
        """The mean over the sites of ⟨vᵢ⟩⟨wᵢ⟩. For two of the `vectors` it has an entry for each level of the steps.

        With a teacher it is M.
        """
        if not isinstance(first, VectorExpr) or not isinstance(second, VectorExpr):
            raise InvalidInput(f"an overlap is that of two vectors, and not of {first!r} and {second!r}.")
        h, functions = self.ansatz.hamiltonian, [in_entries(vector.component) for vector in (first, second)]
        known = [vector.function for vector in h.vectors]
        if all(function in known for function in functions):
            return self.q if len(known) == 1 else self.q[(..., *map(known.index, functions))][()]
        is_fixed = [not any(entry.is_spin for entry in entries_in(function)) for function in functions]
        for average in (x for x in h.averages if any(is_fixed) and x.function == functions[0] * functions[1]):
            return self[average.symbol]
        raise InvalidInput(
            f"this solution has the overlaps of {', '.join(f'`{x}`' for x in self.vectors)} with each other and with "
            f"their teachers, but not that of `{first}` and `{second}`. Ask for an inner product with `observe=`."
        )

    @property
    def error(self) -> float:
        """A bound on the numerical error of f."""
        return float(self.errors["f"])

    @property
    def instabilities(self) -> list[str]:
        """The modes that are negative beyond their errors or NaN, and "undercut" for a basin that another may beat."""
        found = [mode for mode in _MODES if mode in self.values and not self.values[mode] >= -self.errors[mode]]
        if "replicons" in self.values and not (self.replicons >= -self.errors["replicons"])[:-1].all():
            found.append("replicons")
        return [*found, UNDERCUT] if UNDERCUT in self.values else found

    @property
    def stable(self) -> bool:
        """Whether the solution is locally stable, both against further breaking and within its ansatz."""
        return not self.instabilities

    @property
    def x(self) -> np.ndarray:
        """The break points."""
        return self.values.get("x", np.empty(0))

    @property
    def steps(self) -> int:
        return len(self.x)

    @property
    def _levels(self) -> np.ndarray:
        """q, with an axis for the levels even where there is one."""
        return np.asarray(self.q) if self.steps else np.array([self.q])

    def q_at(self, x: Any) -> Any:
        """q(x), for numbers between n and 1."""
        self._require_one_basin("q(x)")
        x, n = as_array(x, "`x`"), self.parameters["n"]
        if ((x < min(n, 1)) | (x > max(n, 1))).any():
            raise InvalidInput(f"q(x) is defined between n = {n:g} and 1. Pass values in that range.")
        side = 1 if n <= 1 else -1
        return self._levels[np.searchsorted(side * self.x, side * x, side="right")]

    @property
    def weights(self) -> np.ndarray:
        """The share of all pairs of replicas at each level: its width in x, over 1 − n.

        For a mixture it is the share of each basin in Z, averaged over the samples.
        """
        if self.kind == MIXTURE:
            return self.values[BASIN + "weights"]
        n = self.parameters["n"]
        return np.diff([n, *self.x, 1]) / (1 - n) if n != 1 else np.eye(self.steps + 1)[-1]

    def distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """P(q), as its different values and their probabilities."""
        self._require_one_basin("P(q)")
        values, level = np.unique(self._levels, return_inverse=True, axis=0 if self._levels.ndim > 1 else None)
        return values, np.bincount(level, self.weights)

    def moment(self, power: int = 1) -> Any:
        """The mean of this power of the overlap between two replicas: ∫P(q) q^power dq."""
        if power not in (0, 1):
            self._require_one_basin("P(q)")
        powers = self.q ** whole_number(power, "the power", minimum=0)
        return np.tensordot(self.weights, powers, 1)[()] if self.steps else powers

    def loop(self, k: int, matrix: Any = None) -> Any:
        """⟨Tr′Jᵏ⟩, the sum of J…J over loops of k different sites. At k = 2, its excess over the untilted one."""
        self._require_one_basin("a loop")
        self._require_one_vector("a loop")
        k, theory = whole_number(k, "the length of a loop", minimum=2), self.ansatz.theory
        numbers = {x: sp.Rational(repr(self.parameters[x.name])) for x in self.ansatz.parameters}
        factor = theory.loop_factor(matrix)
        if numbers[n] == 0:  # a sum over no replicas
            return 0 * abs(self.f)
        if numbers[T] == 0:
            raise UnsupportedModel("at n ≠ 0 the frustration loops grow without bound as T → 0. Use T > 0.")
        diagonal, *levels = (sp.Float(str(x), 130) for x in (self.q_diag, *np.atleast_1d(self.q)))
        overlaps = ParisiMatrix(diagonal, levels, [sp.Rational(repr(float(x))) for x in self.x], n=numbers[n])
        value = (factor.xreplace(numbers) ** k * (overlaps**k).trace()).evalf(130)
        return float(value) if isinstance(self.f, float) else type(self.f)(str(value))

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw q(x) between n and 1, or against x/T at T = 0. Returns the axes."""
        self._require_one_basin("q(x)")
        label = self.kind if self.stable else f"{self.kind}, unstable"
        if self.parameters["T"] == 0 and self.steps:
            last = max(1.3 * self.beta_x[-1], 1)
            edges, name = [-0.2 * last * (self.parameters["n"] < 0), *self.beta_x, last], r"\beta x"
        else:
            edges, name = [self.parameters["n"], *self.x, 1], "x"
        for k, vector in enumerate(self.vectors):
            q, own = (self._levels, label) if self._levels.ndim == 1 else (self._levels[:, k, k], f"{vector}: {label}")
            ax = plot_overlap(np.array(edges), q.astype(float), name, self.stable, ax, **{"label": own} | style)
        return ax

    def plot_distribution(self, ax: Any = None, **style: Any) -> Any:
        """Draw the peaks of P(q), each as high as its probability. Returns the axes."""
        if len(self.vectors) > 1:
            raise UnsupportedModel("P(q) is drawn for one vector. For several, see `.plot()` and `.distribution()`.")
        return plot_peaks(*self.distribution(), ax, **style)

    def _require_one_vector(self, wanted: str) -> None:
        if not self.ansatz.hamiltonian.is_plain:
            raise UnsupportedModel(f"{wanted} is computed only for one vector of spins without a teacher.")

    def _require_one_basin(self, wanted: str) -> None:
        if self.kind == MIXTURE:
            raise UnsupportedModel(f"{wanted} is not computed for a mixture of basins. See `.weights` and `.basin_q`.")

    def _verdict(self) -> str:
        if unknown := [mode for mode in self.instabilities if np.isnan(np.float64(self.values[mode])).any()]:
            return f"NOT KNOWN TO BE STABLE: `{unknown[0]}` has no value here"
        if self.instabilities:
            return "UNSTABLE: " + "; ".join((_MODES | _FURTHER)[mode] for mode in self.instabilities)
        if self.kind == MIXTURE:
            return f"{len(self.weights)} basins tie on the tilted disorder"
        if self.kind == CONTINUOUS:
            return f"marginally stable; the limit of many steps, with q(x) shown for {self.steps}"
        return (
            "the symmetry is broken by less than double precision can resolve"
            if self.kind == WEAK
            else "locally stable"
        )

    def __repr__(self) -> str:
        point = ", ".join(f"{name} = {value:.10g}" for name, value in self.parameters.items())
        title = "Replica-symmetric" if self.kind == SYMMETRIC else self.kind.capitalize()
        lines = [f"{title} solution at {point}", self._verdict()]
        if len(self.vectors) > 1:
            lines.append(f"  vectors: {', '.join(map(str, self.vectors))}")
        for name, value in self.values.items():
            digits = 12 if not np.ndim(value) or self.kind == SYMMETRIC else 6
            # Rounding leaves such traces where a symmetry gives 0.
            noise = min(np.max(self.errors.get(name, 0), initial=0), 1e-15)
            numbers = [0.0 if isinstance(x, float) and abs(x) < noise else x for x in np.ravel(value).tolist()]
            texts = [f"{x:.{digits}g}" if isinstance(x, float) else str(x) for x in numbers]
            shown = str(np.reshape(texts, np.shape(value)).tolist()).replace("'", "")
            error = np.max(self.errors.get(name, 0), initial=0)
            is_shown = name == "f" or (self.kind in (CONTINUOUS, WEAK) and error > 1e-9 and np.size(value) == 1)
            lines.append(f"  {name} = {shown}" + f" ± {error:.1e}" * bool(is_shown))
        return "\n".join(lines)
