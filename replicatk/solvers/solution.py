"""A saddle point as the user sees it, with an error for each number, whichever method found it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.errors import InvalidInput, NoSolution, UnsupportedModel
from replicatk.language.matrices import RandomMatrix
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.symbols import T, n
from replicatk.language.vectors import VectorExpr
from replicatk.plotting.phases import plot_distribution, plot_overlap
from replicatk.replica.substitution import Ansatz
from replicatk.replica.theory import Theory
from replicatk.results.netcdf import Result
from replicatk.results.parts import joined, part
from replicatk.semantics.arrays import as_array
from replicatk.semantics.channels import entries_in, in_entries
from replicatk.semantics.parameters import whole_number
from replicatk.solvers.overlap_curve import OverlapCurve
from replicatk.solvers.records import fields_of, record_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SYMMETRIC, CONTINUOUS, WEAK = "replica symmetric", "continuous", "weakly broken"
# The kind of a solution in which several basins tie, and the prefix of what it has for each of them.
MIXTURE, BASIN = "mixture", "basin_"
# The value that marks a single basin at n < 0 which is not the equilibrium, or may not be.
UNDERCUT = "undercut"
# The largest error of a smooth q(x) with matrix overlaps, as a share of q_diag.
_CURVE_ERROR = 1e-3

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
# A value below this, and below its error, is the trace that rounding leaves where a symmetry gives 0.
_ROUNDING = 1e-15
# Values print with 12 digits. An extrapolated one whose error is above this prints with that error.
_SHOWN_ERROR = 1e-9
# At T = 0 the axis βx has no ends. It is drawn to this multiple of the last break, and at n < 0 this share below 0.
_BEYOND_LAST_BREAK, _BELOW_ZERO = 1.3, 0.2


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Result):
    """Each quantity is an attribute and an item: `solution.q`, `solution["m"][0]`, `solution[m[0]]`.

    With broken replica symmetry, `q` and `r` have an entry for each level, and `x` one for each break between them.

    Examples
    --------
    >>> import replicatk as rk
    >>> solution = rk.solve(rk.models.sherrington_kirkpatrick(), T=1.5, h=0.5)
    >>> solution.kind, round(solution.q, 6), round(solution["energy"], 6)
    ('replica symmetric', 0.139618, -0.479474)
    """

    ansatz: Ansatz
    parameters: Mapping[str, float]
    # Each is a float or an array, as its name and the ansatz decide. With `digits=` it holds mpmath's numbers.
    values: Mapping[str, Any]
    # A bound on the numerical error of each value.
    errors: Mapping[str, Any]
    # The eigenvalues of the modes that stay within the ansatz, from the lowest real part up.
    modes: np.ndarray
    # "replica symmetric", "one-step", "2-step", …, "continuous", "weakly broken" or "mixture".
    kind: str = SYMMETRIC
    # At a first-order transition, the other solution.
    coexisting: "Solution | None" = None
    # For a continuous solution, what gives the smooth q(x). That takes further steps, so it waits until it is needed.
    smoothing: Callable[[], OverlapCurve] | None = None

    tag = "solution"

    def _dataset(self) -> xr.Dataset:
        other = {} if self.coexisting is None else {"coexisting": record_of(self.coexisting)}
        return joined({"": record_of(self), **other})

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Solution":
        has_other = "coexisting.f" in data and data["coexisting.f"].notnull()
        other = cls(**fields_of(part(data, "coexisting"))) if has_other else None
        return cls(**fields_of(data), coexisting=other)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        # The numbers of a private mpmath context do not pickle, and neither do the solver's steps.
        is_plain = isinstance(self.f, float) and self.smoothing is None
        return super().__reduce_ex__(protocol) if is_plain else (Solution.from_dataset, (self.to_dataset(),))

    def __getitem__(self, key: sp.Expr | str) -> Any:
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

        Parameters
        ----------
        first, second : vector
            Vectors of the Hamiltonian. If one is a teacher, the result is the overlap M with it.

        Returns
        -------
        float or numpy.ndarray

        Examples
        --------
        >>> import replicatk as rk
        >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
        >>> round(rk.solve(rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum() / 2), T=1.5).overlap(s, s), 6)
        0.139618
        """
        if not isinstance(first, VectorExpr) or not isinstance(second, VectorExpr):
            raise InvalidInput(f"an overlap is that of two vectors, and not of {first!r} and {second!r}.")
        h, functions = self.ansatz.hamiltonian, [in_entries(vector.component) for vector in (first, second)]
        known = [vector.function for vector in h.vectors]
        if all(function in known for function in functions):
            return self.q if len(known) == 1 else self.q[(..., *map(known.index, functions))][()]
        is_fixed = [not any(entry.is_spin for entry in entries_in(function)) for function in functions]
        # A teacher may be a sum of several, such as one with a mean.
        averages = {sp.expand(x.function): self[x.symbol] for x in h.averages if any(is_fixed)}
        product = sp.expand(functions[0] * functions[1])
        terms = {product: 1} if product in averages else product.as_coefficients_dict()
        if terms.keys() <= averages.keys():
            return sum(float(factor) * averages[term] for term, factor in terms.items())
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

    @property
    def _curve(self) -> OverlapCurve | None:
        return None if self.smoothing is None else self.smoothing()

    @property
    def _accurate_curve(self) -> OverlapCurve | None:
        """With matrix overlaps, the steps resolve neither a corner in one species' q(x) nor very weak breaking."""
        is_exempt = self.kind not in (CONTINUOUS, WEAK) or self.ansatz.hamiltonian.is_plain
        if is_exempt or self.q_at_error <= _CURVE_ERROR * np.max(self.q_diag):
            return self._curve
        raise NoSolution(
            f"q(x) converges too slowly here, and may be off by {self.q_at_error:.1g}. `.q` and `.x` have the "
            "steps that approximate it, and `.plot()` draws it to that accuracy."
        )

    def q_at(self, x: ArrayLike) -> np.ndarray | float:
        """Parisi's function q(x). For a continuous solution it is the smooth limit.

        Parameters
        ----------
        x : float or array_like
            Between n and 1.

        Returns
        -------
        float or numpy.ndarray
            q at each x, which is a matrix if there are several vectors. `.q_at_error` says how far it may be off.

        Examples
        --------
        >>> import replicatk as rk
        >>> glass = rk.solve(rk.models.sherrington_kirkpatrick(), T=0.9, h=0)
        >>> glass.q_at([0.05, 0.1, 1]).round(3)
        array([0.033, 0.065, 0.109])
        """
        self._require_one_basin("q(x)")
        x, n, temperature = as_array(x, "`x`"), self.parameters["n"], self.parameters["T"]
        if ((x < min(n, 1)) | (x > max(n, 1))).any():
            raise InvalidInput(f"q(x) is defined between n = {n:g} and 1. Pass values in that range.")
        if temperature > 0 and (curve := self._accurate_curve) is not None:
            return curve.at(x / temperature)
        side = 1 if n <= 1 else -1
        return self._levels[np.searchsorted(side * self.x, side * x, side="right")]

    @property
    def q_at_error(self) -> float:
        """How far `q_at` may be off, except right at a jump."""
        return float(np.max(self.errors["q"]) if (curve := self._curve) is None else curve.error)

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
        """P(q) of the steps, as a list of values. For a continuous solution, `peaks` and `density` give its limit.

        Returns
        -------
        values, probabilities : numpy.ndarray

        Examples
        --------
        >>> import replicatk as rk
        >>> values, probabilities = rk.solve(rk.models.p_spin(3, spherical=True), T=0.5, h=0).distribution()
        >>> values.round(4), probabilities.round(4)
        (array([0.    , 0.7117]), array([0.7361, 0.2639]))
        """
        self._require_one_basin("P(q)")
        values, level = np.unique(self._levels, return_inverse=True, axis=0 if self._levels.ndim > 1 else None)
        return values, np.bincount(level, self.weights)

    def peaks(self) -> dict[float, float]:
        """The δ functions in P(q), which are the plateaus of q(x).

        Returns
        -------
        dict of float to float
            The position of each, and its weight.

        Examples
        --------
        >>> import replicatk as rk
        >>> glass = rk.solve(rk.models.sherrington_kirkpatrick(), T=0.9, h=0)
        >>> {round(q, 3): round(weight, 2) for q, weight in glass.peaks().items()}
        {0.109: 0.83}
        """
        self._require_one_overlap()
        n, temperature = self.parameters["n"], self.parameters["T"]
        if temperature == 0 or (curve := self._accurate_curve) is None:
            return {float(q): float(weight) for q, weight in zip(*self.distribution(), strict=True) if weight > 0}
        widths = curve.plateaus(temperature, n)
        # Where q(x) rises from its very start, the error of the curve alone can leave a short plateau.
        return {q: width / (1 - n) for q, width in widths.items() if width > temperature * curve.error_in_tilts}

    def density(self, q: ArrayLike) -> np.ndarray | float:
        """P(q) without its δ functions: the slope dx/dq over 1 − n. It is 0 unless the solution is continuous.

        Parameters
        ----------
        q : float or array_like

        Returns
        -------
        float or numpy.ndarray

        Examples
        --------
        >>> import replicatk as rk
        >>> rk.solve(rk.models.sherrington_kirkpatrick(), T=0.9, h=0).density([0.05, 0.2]).round(1)
        array([1.5, 0. ])
        """
        self._require_one_overlap()
        q = as_array(q, "`q`")
        if self.parameters["T"] == 0 or (curve := self._accurate_curve) is None:
            return np.zeros_like(q)[()]
        return self.parameters["T"] * curve.slope(q) / (1 - self.parameters["n"])

    def moment(self, power: int = 1) -> np.ndarray | float:
        """The mean of a power of the overlap between two replicas, ∫P(q) q^power dq.

        Parameters
        ----------
        power : int

        Returns
        -------
        float or numpy.ndarray
            For several vectors it is a matrix.

        Examples
        --------
        >>> import replicatk as rk
        >>> print(f"{rk.solve(rk.models.p_spin(3, spherical=True), T=0.5, h=0).moment(3):.6f}")
        0.095102
        """
        if power not in (0, 1):
            self._require_one_basin("P(q)")
        powers = self.q ** whole_number(power, "the power", minimum=0)
        return np.tensordot(self.weights, powers, 1)[()] if self.steps else powers

    def loop(self, k: int, matrix: RandomMatrix | str | None = None) -> float:
        """The frustration loops ⟨Tr′Jᵏ⟩: the sum of J…J over all loops of k different sites.

        Parameters
        ----------
        k : int
            The length of the loops. At 2, the result is the excess of Tr J² over its value without the tilt.
        matrix : RandomMatrix or str, optional
            J or its name, if the Hamiltonian has several matrices.

        Returns
        -------
        float

        Examples
        --------
        >>> import replicatk as rk
        >>> print(f"{rk.solve(rk.models.sherrington_kirkpatrick(), T=2, h=0, n=-1).loop(3):.3f}")
        -0.125
        """
        self._require_one_basin("a loop")
        self._require_one_vector("a loop")
        k, theory = whole_number(k, "the length of a loop", minimum=2), self.ansatz.theory
        assert isinstance(theory, Theory)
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

    def plot(self, ax: "Axes | None" = None, **style: object) -> "Axes":
        """Draw q(x) between n and 1, or against x/T at T = 0.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        **style
            Passed to Matplotlib's `plot`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import replicatk as rk
        >>> rk.solve(rk.models.p_spin(3, spherical=True), T=0.5, h=0).plot().get_ylabel()
        '$q(x)$'
        """
        self._require_one_basin("q(x)")
        label = self.kind if self.stable else f"{self.kind}, unstable"
        n, temperature = self.parameters["n"], self.parameters["T"]
        if (curve := self._curve) is None:
            x, tilts = np.repeat(self.x, 2), np.repeat(self.values.get("beta_x", []), 2)
            q = np.repeat(self._levels, 2, axis=0).astype(float)
        else:
            x, tilts, q = temperature * curve.tilts, curve.tilts, curve.overlaps[[0, *range(len(curve.tilts)), -1]]
        if temperature == 0 and self.steps:
            last = max(_BEYOND_LAST_BREAK * tilts[-1], 1)
            x, name = np.array([-_BELOW_ZERO * last if n < 0 else 0, *tilts, last]), r"\beta x"
        else:
            x, name = np.array([n, *x, 1]), "x"
        if q.ndim == 1:
            return plot_overlap(x, q, name, self.stable, ax, **{"label": label} | style)
        for k, vector in enumerate(self.vectors):
            ax = plot_overlap(x, q[:, k, k], name, self.stable, ax, **{"label": f"{vector}: {label}"} | style)
        assert ax is not None
        return ax

    def plot_distribution(self, ax: "Axes | None" = None, **style: object) -> "Axes":
        """Draw P(q). Each δ function is a stem as high as its weight, and the density is a shaded curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        **style
            Passed to Matplotlib's `plot` for the heads of the stems.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import replicatk as rk
        >>> rk.solve(rk.models.p_spin(3, spherical=True), T=0.5, h=0).plot_distribution().get_xlabel()
        '$q$'
        """
        if len(self.vectors) > 1:
            raise UnsupportedModel("P(q) is drawn for one vector. For several, see `.plot()` and `.distribution()`.")
        if (curve := self._curve) is None or self.parameters["T"] == 0:
            values, probabilities = self.distribution()
            return plot_distribution(values, probabilities, None, ax, **style)
        peaks, ends = self.peaks(), np.unique(curve.overlaps)
        density = ends, np.asarray(self.density((ends[1:] + ends[:-1]) / 2))
        return plot_distribution(np.array(list(peaks)), np.array(list(peaks.values())), density, ax, **style)

    def _require_one_overlap(self) -> None:
        self._require_one_basin("P(q)")
        if len(self.vectors) > 1 or (self.kind == CONTINUOUS and self.smoothing is None):
            raise UnsupportedModel("this solution has P(q) only as the list of its steps. Use `.distribution()`.")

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
            return f"marginally stable; the limit of many steps, with q and x shown for {self.steps}"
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
            noise = min(np.max(self.errors.get(name, 0), initial=0), _ROUNDING)
            numbers = [0.0 if isinstance(x, float) and abs(x) < noise else x for x in np.ravel(value).tolist()]
            texts = [f"{x:.{digits}g}" if isinstance(x, float) else str(x) for x in numbers]
            shown = str(np.reshape(texts, np.shape(value)).tolist()).replace("'", "")
            error = np.max(self.errors.get(name, 0), initial=0)
            is_shown = name == "f" or (self.kind in (CONTINUOUS, WEAK) and error > _SHOWN_ERROR and np.size(value) == 1)
            lines.append(f"  {name} = {shown} ± {error:.1e}" if is_shown else f"  {name} = {shown}")
        return "\n".join(lines)
