"""The energy E of the site averages as numbers: its values, its fields λ = −∇E, and their bounds over a box."""

import functools

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.codegen.statics.translation import Translation
from replicatk.language.measures import derivative
from replicatk.numerics.formulas.graph import argument, is_finite, where
from replicatk.numerics.intervals import Interval, bounds
from replicatk.replica.theory import Theory
from replicatk.semantics.channels import Entry
from replicatk.semantics.parameters import Values

# Where the size of a term is probed, in units of the range of each average.
_PROBES = np.linspace(-0.97, 0.97, 33)


class EnergyCode:
    """The averages are those of the Hamiltonian, and then s·s/N. The `curved` ones enter E other than linearly."""

    def __init__(self, theory: Theory) -> None:
        h, energy = theory.hamiltonian, theory.site_energy
        self.parameters = theory.parameters()
        self.symbols = [*(x.symbol for x in h.averages), h.q_diag if h.q_diag.is_Symbol else sp.Dummy(real=True)]
        self.functions = [*(x.function for x in h.averages), h.sites.variable**2]
        fields = [-derivative(energy, x) for x in self.symbols]
        self.curved = [k for k, field in enumerate(fields) if field.has(*self.symbols)]
        self.variables = [self.symbols[k] for k in self.curved]
        self.values = RowFunction.of([*self.symbols, *self.parameters], [energy, *fields])
        self.covariance = RowFunction.of(self.parameters, sp.Poly(theory.covariance, h.q).all_coeffs()[::-1])
        self.pattern_counts = RowFunction.of(self.parameters, [term.channel.size for term in theory.patterns])
        self._fields = [fields[k] for k in self.curved]
        self.is_polynomial = bool(energy.is_polynomial(*self.symbols))
        self.is_separable = all(len(field.free_symbols & set(self.variables)) == 1 for field in self._fields)
        families = {h.averages[k].name if k < len(h.averages) else None for k in self.curved}
        self.has_one_family = len(families) == 1

    @functools.cached_property
    def derivatives(self) -> tuple[list[sp.Expr], list[sp.Symbol], RowFunction]:
        """The curved fields and then the Hessian of E, in terms of some constants; those; and code for them."""
        constants: dict[sp.Expr, sp.Symbol] = {}

        def shortened(expr: sp.Basic) -> sp.Basic:
            if isinstance(expr, sp.Expr) and not expr.is_Number and not expr.has(*self.variables):
                return constants.setdefault(expr, sp.Dummy(real=True))
            return expr.func(*map(shortened, expr.args)) if expr.args else expr

        hessian = [-derivative(field, x) for field in self._fields for x in self.variables]
        expressions = [shortened(expr) for expr in (*self._fields, *hessian)]
        return expressions, list(constants.values()), RowFunction.of(self.parameters, list(constants))

    def curvatures(self, edges: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With one curved average: the bounds of E″ between neighbouring edges, for each row of parameters."""
        (_, curvature), symbols, code = self.derivatives
        known: dict[sp.Basic, Interval] = {self.variables[0]: Interval(edges[:, :-1], edges[:, 1:])}
        known |= {x: Interval(own, own) for x, own in zip(symbols, code(p).T[:, :, None], strict=True)}
        low, high = (np.broadcast_to(end, edges[:, 1:].shape) for end in bounds([curvature], known)[0])
        return low, high


energy_code = functools.lru_cache(maxsize=64)(EnergyCode)


class SiteEnergy:
    """E at some values of the parameters. Every method takes a row for each point."""

    def __init__(self, theory: Theory, values: Values) -> None:
        self.theory, self.code = theory, energy_code(theory)
        self.curved, self.size = self.code.curved, len(self.code.symbols)
        self.p = np.array([values[x] for x in self.code.parameters])

    def __call__(self, averages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E, and the field on each average."""
        arguments = np.empty((len(averages), self.size + len(self.p)))
        arguments[:, : self.size], arguments[:, self.size :] = averages, self.p
        found = self.code.values(arguments)
        return found[:, 0], found[:, 1:]

    def at_curved(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same where only the curved averages are given, and the others are 0."""
        averages = np.zeros((len(x), self.size))
        averages[:, self.curved] = x
        return self(averages)

    @functools.cached_property
    def acts(self) -> np.ndarray:
        """For each average, whether it is curved or has a field at these values of the parameters."""
        fields = self.at_curved(np.zeros((1, len(self.curved))))[1][0]
        acts = fields != 0
        acts[self.curved] = True
        return acts

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """The coefficients of C(q) of the Gaussian couplings, from the lowest power up."""
        return self.code.covariance.at(self.p)

    def noise_variance(self, q: float) -> float:
        """C′(q), the variance of the field that the couplings put on a spin."""
        return sum(power * x * q ** (power - 1) for power, x in enumerate(self.covariance.tolist()) if power)

    @functools.cached_property
    def _constants(self) -> dict[sp.Basic, Interval]:
        _, symbols, code = self.code.derivatives
        return {x: Interval(value, value) for x, value in zip(symbols, code.at(self.p), strict=True)}

    def bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the curved fields and of the Hessian, in boxes of the curved averages. The first axis is (low, high)."""
        size = len(self.curved)
        box = {x: Interval(low[:, k], high[:, k]) for k, x in enumerate(self.code.variables)}
        table = np.empty((2, len(low), size + size**2))
        for k, interval in enumerate(bounds(self.code.derivatives[0], box | self._constants)):
            table[0, :, k], table[1, :, k] = interval
        return table[:, :, :size], table[:, :, size:].reshape(2, len(low), size, size)

    def is_concave(self, low: np.ndarray, high: np.ndarray) -> bool:
        """Whether its bounds show E to be concave throughout one box."""
        lowest, highest = self.bounds(low[None], high[None])[1][:, 0]
        middle, radius = (lowest + highest) / 2, (highest - lowest) / 2
        if not np.isfinite(middle).all():
            return False
        return bool(np.linalg.eigvalsh(middle + np.diag(radius.sum(axis=1))).max() <= 0)

    @functools.cached_property
    def term_sizes(self) -> np.ndarray:
        """How much each term of the Hamiltonian changes per site, with a column for each of some configurations."""
        arguments = np.empty((len(_PROBES), 1 + len(self.p)))
        arguments[:, 0], arguments[:, 1:] = _PROBES, self.p
        return _term_code(self.theory)(arguments).T

    @functools.cached_property
    def scale(self) -> float:
        """A typical energy per site, which is at least T."""
        return float(max(np.sort(self.term_sizes)[:, 3 * len(_PROBES) // 4].max(), self.p[0])) or 1.0


def _typical(entry: Entry) -> sp.Expr:
    """Its largest value, unless that is 0."""
    return sp.Max(*(entry.values_that_occur or [1])) or sp.S.One


@functools.lru_cache(maxsize=64)
def _term_code(theory: Theory) -> RowFunction:
    """The change of each term as every average, or the strength of the couplings, goes to a share of its range."""
    h, code, share = theory.hamiltonian, energy_code(theory), sp.Dummy(real=True)
    averages = {}
    for symbol, function in zip(code.symbols, code.functions, strict=True):
        typical = function.xreplace({entry: _typical(entry) for entry in h.sites.disorder})
        spins = h.sites.variable.values_that_occur or [1]
        averages[symbol] = share * sp.Max(*(sp.Abs(typical.xreplace({h.sites.variable: s})) for s in spins))
    terms = [term.xreplace(averages) for term in sp.Add.make_args(theory.site_energy)]
    terms.append(share * sp.sqrt(2 * theory.covariance.xreplace({h.q: h.sites.largest_square})))
    field = 2 * share * sp.sqrt(h.sites.largest_square)
    terms += [term.channel.energy.xreplace({term.channel.variable: field}) for term in theory.patterns]
    arguments = [argument(x) for x in (share, *code.parameters)]
    there = Translation(dict(zip((share, *code.parameters), arguments, strict=True)))
    origin, sizes = there.extended({share: 0}), []
    for term in (sp.S.Zero if term.has(sp.nan, sp.zoo) else term for term in terms):
        change = abs(there(term) - where(is_finite(origin(term)), origin(term), 0))
        sizes.append(where(is_finite(change), change, 0))
    return RowFunction(arguments, sizes)
