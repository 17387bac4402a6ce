"""A Hamiltonian, and the order parameters that its terms call for."""

import copy
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.formulas.written import energy_text, written_printer
from replicatk.language.functions import corner_arguments
from replicatk.language.indices import check_summed
from replicatk.language.measures import derivative
from replicatk.language.nodes import unnamed
from replicatk.language.printing import Printable
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import (
    DrawnSymbol,
    HiddenSymbol,
    MatrixSymbol,
    MultiplierSymbol,
    N,
    SpinSymbol,
    StateSymbol,
    as_scalar,
    declared,
    n,
    parameters_of,
    t,
    with_exact_decimals,
)
from replicatk.language.tables import Tabulated
from replicatk.semantics.channels import Channel, Key, OrderSymbol, PatternChannel, SiteAverage, SiteChannel, SiteVector
from replicatk.semantics.couplings import covariance_of
from replicatk.semantics.model import plain
from replicatk.semantics.names import check_names, overlap_labels, with_distinct_labels
from replicatk.semantics.species import Species
from replicatk.semantics.terms import as_site_mean, classify

# What results call their own quantities.
_RESERVED = (
    "f",
    "q",
    "q_diag",
    "r",
    "x",
    "magnetization",
    "energy",
    "entropy",
    "replicon",
    "error",
    "stable",
    "longitudinal",
    "anomalous",
    "undercut",
)
# How far to either side of a corner `kink` looks.
_STEP = sp.Rational(1, 10**60)


class Hamiltonian(Printable):
    """The energy of some vectors of spins, as a function of them and of the disorder.

    Parameters
    ----------
    expr : expression
        The total energy, which is of order N. It may hold Gaussian couplings, sums over patterns, and any function of
        averages over the sites. Each symbol of your own is a parameter.

    Notes
    -----
    The theory sees three things in it: the Gaussian `couplings`, the `channels`, and the `site_energy` E, which is a
    function of the site averages. The channels are the `species` of sites and the sets of αN `patterns`.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> H = rk.Hamiltonian(-(s @ J @ s) / 2)
    >>> round(rk.solve(H, T=2).f, 4)  # −T ln 2 − 1/(4T)
    -1.5113
    """

    def __init__(self, expr: sp.Expr) -> None:
        self.expr = with_distinct_labels(as_scalar(expr, "a Hamiltonian"))
        check_names(self.expr)
        if self.expr.has(Tabulated):
            raise UnsupportedModel(
                "a Hamiltonian cannot hold a table of `rk.interpolate`, which serves motions only. Write a formula."
            )
        self.states = _states_of(self.expr)
        self.labels = overlap_labels(self.expr)
        self.check_free(*_RESERVED)
        terms = classify(with_exact_decimals(plain(self.expr)))
        species = Species(self.expr, self.labels, terms)
        self.couplings, self.patterns, self.site_energy = terms.couplings, terms.patterns, species.energy
        self.species, self.vectors, self._taken = species.channels, species.vectors, species.taken

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether its overlap is that of one vector of N listed or spherical spins, which learns from no teacher."""
        spins, *others = self.states
        if others or not isinstance(spins, SpinSymbol) or self.vectors != (SiteVector(spins, N),):
            return False
        if any(matrix.symmetry != 1 for matrix in declared(MatrixSymbol, self.expr)):
            return False
        return all(len(x.fields) == len(x.variables) == 1 and not x.disorder for x in self.patterns)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return *self.species, *self.patterns

    @property
    def averages(self) -> tuple[SiteAverage, ...]:
        return tuple(average for species in self.species for average in species.averages)

    @property
    def sites(self) -> SiteChannel:
        """The one species of a plain Hamiltonian."""
        if not self.is_plain:
            raise UnsupportedModel(
                f"this needs exactly one vector of `rk.Spins` or `rk.SphericalSpins`, of size N, without teachers, "
                f"labels or maps beside a matrix. `{self}` has more."
            )
        return self.species[0]

    @property
    def spins(self) -> SpinSymbol:
        return self.sites.variable.vector

    @property
    def q(self) -> OrderSymbol:
        return self.sites.q

    @property
    def q_diag(self) -> sp.Expr:
        return self.sites.q_diag

    @property
    def covariance(self) -> sp.Expr:
        """C(q). Independent couplings add."""
        return sp.Add(*(coupling.covariance(self.q) for coupling in self.couplings))

    def species_of(self, size: sp.Expr) -> SiteChannel:
        """The species with this number of sites.

        :meta private:
        """
        return next(species for species in self.species if species.size * N == size)

    def average_called(self, key: sp.Expr | str) -> SiteAverage | None:
        """The one with this symbol or this name, or which equals this expression.

        :meta private:
        """
        if isinstance(key, str | sp.Symbol):
            name = key if isinstance(key, str) else key.name
            names = (
                {x.symbol.name, x.name if x.position is None else f"{x.name}[{x.position}]"} for x in self.averages
            )
            return next((x for x, own in zip(self.averages, names, strict=True) if name in own), None)
        if not isinstance(key, sp.Expr) or key.has(PatternSum):
            return None
        written = unnamed(key)
        if (found := next((x for x in self.averages if x.written == written), None)) is not None:
            return found
        try:
            mean = as_site_mean(key)
        except UnsupportedModel:  # such as the overlap with a pattern that has not condensed
            return None
        return next((x for x in self.averages if (x.product.size, x.function) == mean), None)

    def overlap(self, first: SiteVector, second: SiteVector) -> sp.Expr:
        """That of two of the `vectors` in different replicas.

        :meta private:
        """
        species = self.species_of(first.size)
        return species.overlaps[species.vectors.index(first), species.vectors.index(second)]

    @functools.cached_property
    def keys(self) -> list[Key]:
        """The quantities that any solution has, with one value each."""
        responses = ["r" + self.suffix(channel) for channel in self.patterns if self.is_plain]
        averages = [average.key for average in self.averages]
        return [("q", None), ("q_diag", None), *averages, *((x, None) for x in (*responses, "energy", "entropy"))]

    def suffix(self, patterns: PatternChannel) -> str:
        """Where there are several families of αN patterns, the names of each one's quantities end in this.

        :meta private:
        """
        return f"_{patterns.family.name}" if len(self.patterns) > 1 else ""

    def changed(self, **parts: object) -> "Hamiltonian":
        """With other `couplings`, `species`, `patterns` or `site_energy`. It still prints as the user wrote it.

        :meta private:
        """
        other = copy.copy(self)
        vars(other).update(parts)
        for remembered in ("constraints", "keys"):
            vars(other).pop(remembered, None)
        return other

    def check_free(self, *names: str) -> None:
        """Refuse an overlap that has one of these names.

        :meta private:
        """
        if taken := [label for label in self.labels if label.name in names]:
            raise InvalidInput(f"results use the name `{taken[0]}` for a quantity of their own. Rename that overlap.")

    def symbol(self, name: str) -> OrderSymbol:
        """A symbol of the theory, which gets a prime where the user has a parameter of that name.

        :meta private:
        """
        return OrderSymbol(f"{name}'" if name in self._taken else name)

    @functools.cached_property
    def constraints(self) -> "Hamiltonian | None":
        """The hard constraints alone, if there are any."""
        hard = tuple(replace(x, energy=x.constraint, constant=sp.S.Zero) for x in self.patterns if x.is_hard)
        if not hard:
            return None
        if hard == self.patterns and not self.couplings and self.site_energy == 0:
            return self
        return self.changed(couplings=(), patterns=hard, site_energy=sp.S.Zero)

    def kink(self) -> sp.Expr | None:
        """A term of E whose value or slope jumps somewhere, if there is one.

        :meta private:
        """
        for term in sp.Add.make_args(self.site_energy):
            for x, argument in itertools.product(term.atoms(OrderSymbol), corner_arguments(term)):
                for corner in sp.solve(argument, x) if argument.has(x) else []:
                    others = {y: sp.Rational(1, 3 + k) for k, y in enumerate(sorted(term.free_symbols - {x}, key=str))}
                    both = sp.Matrix([term, derivative(term, x)])
                    above, below = (both.subs(x, corner + step).subs(others).evalf() for step in (_STEP, -_STEP))
                    if any(jump.is_number and abs(jump) > 1e-6 for jump in above - below):
                        return term
        return None

    def explain(self) -> None:
        """Print what was understood: the kind of each term, the order parameters, and which disorder is tilted.

        Examples
        --------
        >>> import replicatk as rk
        >>> s = rk.Spins("s")
        >>> rk.Hamiltonian(-rk.RandomTensor("K", order=3)(s)).explain()
        H = -K(s)
        Spins: s, each one of (-1, 1)
        Gaussian couplings K: covariance N*C(q), C = q**3/2
        Order parameters: q
        Tilted by Z**n: K
        Frozen: none
        """
        print("\n".join(self._explanation()))

    def _explanation(self) -> list[str]:
        lines = [f"H = {self}", *(species.explanation() for species in self.species)]
        if len(self.vectors) > 1:
            lines.append("Vectors: " + ", ".join(f"{k} is {vector.name}" for k, vector in enumerate(self.vectors)))
        names = dict.fromkeys(str(c.disorder) for c in self.couplings)
        for name in names:
            covariance = covariance_of([c for c in self.couplings if str(c.disorder) == name], self.overlap)
            lines.append(f"Gaussian couplings {name}: covariance N*C(q), C = {covariance}")
        lines += [patterns.explanation() for patterns in self.patterns]
        used = [average for average in self.averages if self.site_energy.has(average.symbol)]
        if self.site_energy != 0:
            lines.append(f"Site averages: energy N*({self.site_energy})")
        lines += [f"  {a.symbol} = {written_printer(sp.StrPrinter()).doprint(a.written)}" for a in used]
        moving = [a.symbol for a in used if self.site_energy.diff(a.symbol).has(OrderSymbol)]
        if self.couplings or self.patterns:
            matrices = (matrix for species in self.species for matrix in (species.overlaps, species.self_overlaps))
            moving += dict.fromkeys(x for matrix in matrices for x in matrix if isinstance(x, OrderSymbol))
        random = declared(DrawnSymbol, self.expr)
        tilted = dict.fromkeys([*names, *(str(symbol) for symbol in random if not symbol.is_frozen)])
        groups: dict[str, Sequence[object]] = {
            "Order parameters": moving,
            "Tilted by Z**n": list(tilted),
            "Frozen": [s for s in random if s.is_frozen],
        }
        return lines + [f"{title}: {', '.join(map(str, members)) or 'none'}" for title, members in groups.items()]

    def expanded_text(self) -> str:
        """The canonical form, by which saved results tell whether they belong to the same model.

        :meta private:
        """
        return str(self.expr)

    def _text(self, printer: Printer) -> str:
        return energy_text(self.expr, printer)


def _states_of(expr: sp.Expr) -> tuple[StateSymbol, ...]:
    states = tuple(declared(StateSymbol, expr))
    if not states:
        raise UnsupportedModel(
            f"a Hamiltonian needs a vector of `rk.Spins`, `rk.SphericalSpins` or `rk.Vector`, but `{expr}` has none. "
            "Use one."
        )
    check_summed(expr, "the Hamiltonian")
    if hidden := declared(HiddenSymbol, expr):
        raise InvalidInput(f"the hidden variable `{hidden[0]}` belongs in an `rk.Dynamics`. Use a parameter instead.")
    reserved = [symbol for symbol in parameters_of(expr) if symbol.name == n.name or symbol == t]
    if foreign := declared(MultiplierSymbol, expr) + reserved:
        raise InvalidInput(
            f"`{foreign[0]}` cannot stand in a Hamiltonian: n is the number of replicas, and time and multipliers "
            "belong to dynamics. Use another name for a parameter."
        )
    return states
