"""One site or one pattern, as the printed equations show it."""

import itertools
from collections.abc import Sequence

import sympy as sp

from replicatk.language.measures import Variable
from replicatk.language.symbols import T, n
from replicatk.replica.matrix import notation
from replicatk.replica.matrix.notation import (
    Blurred,
    Expected,
    Force,
    Optimum,
    Prox,
    Slope,
    SolvedProx,
    ThermalMean,
    Traced,
)
from replicatk.replica.matrix.theory import MatrixTheory, SpeciesTerms
from replicatk.semantics.channels import Field, OrderSymbol, PatternChannel

Row = tuple[sp.Basic, sp.Basic]


class Levels:
    """The tilt y = x/T of each level. The first is that of all n replicas."""

    def __init__(self, theory: MatrixTheory, breaks: Sequence[sp.Expr | None], is_cold: bool) -> None:
        self.steps, self.is_cold = len(breaks), is_cold
        stem = theory.hamiltonian.symbol("beta_x" if is_cold else "x").name
        self.x = [OrderSymbol(f"{stem}[{j}]") for j in range(self.steps)]
        inner = [x if is_cold else x / T for x in self.x]
        inner = [own if fixed is None else sp.cancel(fixed / T) for own, fixed in zip(inner, breaks, strict=True)]
        self.tilts = [sp.S.Zero if is_cold else n / T, *inner]
        # Whether the equations are written with proximal maps. Otherwise they are written with ψ.
        self.has_prox = is_cold and not self.steps

    def at(self, level: int, expr: sp.Expr, symbols: Sequence[sp.Symbol]) -> sp.Expr:
        """With the number of the level on each of the symbols."""
        return expr.xreplace({x: OrderSymbol(f"{x.name}[{level}]") for x in symbols} if self.steps else {})


class ShownChannel:
    """ψ is a function of the `centres`. `definitions` name what is new, and `laws` are those of its Gaussians."""

    definitions: list[Row]
    laws: dict[tuple[sp.Symbol, ...], sp.ImmutableMatrix]

    def __init__(self, name: str, centres: Sequence[sp.Symbol], levels: Levels) -> None:
        self.centres, self.levels, self.definitions, self.laws = list(centres), levels, [], {}
        symbol = OrderSymbol(name)
        self.psis = [levels.at(level, symbol, [symbol]) for level in range(levels.steps + 1)]
        # ψ′ at the innermost level, and ψ there.
        self.slopes: list[sp.Expr] = [Slope(self.psis[-1], x) for x in self.centres]
        self.psi: sp.Expr = self.psis[-1]

    def expected(self, expr: sp.Expr) -> sp.Expr:
        return notation.expected(expr, self.laws) if self.levels.has_prox else Expected(expr)

    def response(self, k: int, variable: sp.Symbol) -> sp.Expr:
        """The slope of ψ′ in a variable."""
        slope = self.slopes[k]
        return Slope(slope, variable) if slope.has(notation.Notation, Force) else slope.diff(variable)

    def product(self, k: int, j: int, level: int) -> sp.Expr:
        """The mean of ψ′ψ′ at a level."""
        if level == self.levels.steps:
            return self.expected(self.slopes[k] * self.slopes[j])
        return Expected(Slope(self.psis[level], self.centres[k]) * Slope(self.psis[level], self.centres[j]))

    @property
    def value(self) -> sp.Expr:
        """Ψ."""
        if self.levels.has_prox:
            return -self.expected(-self.psi)
        return notation.LogExpected(self.psis[0], self.levels.tilts[0])

    def add_levels(self, variances: Sequence[sp.Expr]) -> None:
        """`variances` are those of the field at each level."""
        for level in range(self.levels.steps, 0, -1):
            added = variances[level] - variances[level - 1]
            self.definitions.append(
                (self.psis[level - 1], notation.Smoothed(self.psis[level], self.levels.tilts[level], added))
            )

    def lowest(self, energy: sp.Expr, variables: Sequence[sp.Symbol], is_free: bool) -> dict[sp.Basic, sp.Expr]:
        """The proximal map, which sets ψ. A parabola in variables that are free on the line is solved."""
        if is_free and len(variables) == 1 and energy.is_polynomial(*variables) and sp.degree(energy, *variables) == 2:
            (x,) = variables
            places = {x: sp.factor(-energy.diff(x).xreplace({x: sp.S.Zero}) / energy.diff(x, 2))}
            self.definitions.append((Optimum(x), SolvedProx(energy, x, sp.Tuple(*self.centres), places[x])))
            self.psi = -sp.factor(energy.xreplace(places))
        else:
            places = {x: Optimum(x) for x in variables}
            name = sp.Tuple(*places.values()) if len(places) > 1 else places[variables[0]]
            self.definitions.append((name, Prox(energy, sp.Tuple(*variables), sp.Tuple(*self.centres))))
            self.psi = -energy.xreplace(places)
        if self.levels.steps:
            self.definitions.append((self.psis[-1], self.psi))
        return places


class ShownSite(ShownChannel):
    """`constants` are the conjugates that are known outright."""

    def __init__(self, terms: SpeciesTerms, name: str, levels: Levels, constants: dict[sp.Basic, sp.Expr]) -> None:
        super().__init__(name, terms.fields, levels)
        noises = [levels.at(level, terms.q_hat, list(terms.q_hat)) for level in range(levels.steps + 1)]
        self.laws[tuple(terms.fields)] = noises[0]
        exponent, spins = terms.exponent.xreplace(constants), terms.channel.variables
        self._places = None
        if levels.is_cold:
            is_free = all(not x.values and all(end.is_infinite for end in x.vector.between) for x in spins)
            self._places = self.lowest(-exponent.xreplace({T: sp.S.Zero}), spins, is_free)
        else:
            self.definitions.append((self.psis[-1], T * sp.log(Traced(sp.exp(exponent / T), sp.Tuple(*spins)))))
        self.slopes = [self.thermal(vector.function) for vector in terms.channel.vectors]
        self.add_levels([noise[0, 0] for noise in noises])

    def thermal(self, function: sp.Expr) -> sp.Expr:
        if self._places is not None:
            return function.xreplace(self._places)
        spins = [x for x in function.free_symbols if getattr(x, "is_spin", False)]
        frozen, own = function.as_independent(*spins, as_Add=False)
        return frozen * ThermalMean(own)


class ShownPattern(ShownChannel):
    def __init__(self, theory: MatrixTheory, channel: PatternChannel, suffix: str, levels: Levels) -> None:
        self.channel, self._theory = channel, theory
        self.students, self.teachers = sp.sift(channel.fields, lambda x: not x.vector.is_fixed, binary=True)
        names = [x.variable.name.lstrip("uv") + suffix for x in self.students]
        h = theory.hamiltonian
        super().__init__(h.symbol("psi_V" + suffix).name, [Variable(h.symbol("omega" + x).name) for x in names], levels)
        fields, variables = [*self.teachers, *self.students], list(channel.variables)
        overlaps = [x for species in theory.species for x in species.q]
        covariance = sp.ImmutableMatrix([[self._covariance(a, b) for b in fields] for a in fields])
        self.laws[(*(x.variable for x in self.teachers), *self.centres)] = levels.at(0, covariance, overlaps)
        chi = sp.ImmutableMatrix([[self._covariance(a, b, "chi") for b in self.students] for a in self.students])
        if levels.is_cold:
            distance = sp.Matrix(variables) - sp.Matrix(self.centres)
            inverse = self._inverse(chi, suffix)
            pairs = itertools.product(range(len(distance)), repeat=2)
            pull = sp.Add(*(inverse[k, j] * distance[k] * distance[j] / 2 for k, j in pairs))
            places = self.lowest(channel.energy + pull, variables, is_free=True)
            forces = list((inverse * distance).xreplace(places))
            self.slopes = [
                sp.factor(x) if not x.has(Optimum) else Force(h.symbol("F" + name).name)
                for x, name in zip(forces, names, strict=True)
            ]
            self.definitions += [pair for pair in zip(self.slopes, forces, strict=True) if isinstance(pair[0], Force)]
        else:
            spread = T * chi[0] if len(chi) == 1 else T * chi
            weight = Blurred(sp.exp(-channel.energy / T), sp.Tuple(*variables), sp.Tuple(*self.centres), spread)
            self.definitions.append((self.psis[-1], T * sp.log(weight)))
            forces, self.slopes = self.slopes, [Force(h.symbol("F" + name).name) for name in names]
            self.definitions += zip(self.slopes, forces, strict=True)
        self.add_levels([levels.at(level, covariance[-1, -1], overlaps) for level in range(levels.steps + 1)])

    def _inverse(self, chi: sp.ImmutableMatrix, suffix: str) -> sp.Matrix:
        """The entries of a full one get names."""
        if chi.is_diagonal():
            return sp.diag(*(1 / x for x in chi.diagonal()))
        stem = self._theory.hamiltonian.symbol("kappa" + suffix).name
        inverse = sp.Matrix(*chi.shape, lambda k, j: OrderSymbol(f"{stem}[{min(k, j)},{max(k, j)}]"))
        self.definitions.append((notation.Block(sp.ImmutableMatrix(inverse)), notation.Inverse(chi)))
        return inverse

    def _covariance(self, first: Field, second: Field, kind: str = "q") -> sp.Expr:
        """ρ, M, and q or χ."""
        if first.family != second.family:
            return sp.S.Zero
        species = self._theory.species_of(first.vector)
        pair = sorted((first.vector, second.vector), key=lambda vector: not vector.is_fixed)
        if pair[1].is_fixed:
            return notation.expected(pair[0].function * pair[1].function, {})
        column = species.channel.vectors.index(pair[1])
        if pair[0].is_fixed:
            return species.learnt[species.channel.teachers.index(pair[0])][column].symbol
        return getattr(species, kind)[species.channel.vectors.index(pair[0]), column]

    def pairs(self, first: object, second: object) -> list[tuple[int, int]]:
        """The positions of the fields of two vectors on the same family of patterns."""
        both = itertools.product(enumerate(self.students), repeat=2)
        return [(k, j) for (k, a), (j, b) in both if (a.vector, b.vector, a.family) == (first, second, b.family)]

    def pull(self, teacher: object, vector: object) -> sp.Expr:
        """E ∂F/∂y, at a fixed ω."""
        both = itertools.product(self.teachers, enumerate(self.students))
        pairs = [(k, y) for y, (k, u) in both if (y.vector, u.vector, y.family) == (teacher, vector, u.family)]
        if self.levels.has_prox:
            return sp.Add(*(self.expected(self.response(k, y.variable)) for k, y in pairs))
        # The teacher's field is tilted with its pattern, so it also shifts the weight of the outermost level.
        psi, tilt = self.psis[0], self.levels.tilts[0]
        forces = self.slopes if not self.levels.steps else [Slope(psi, x) for x in self.centres]
        terms = (Slope(forces[k], y.variable) + tilt * forces[k] * Slope(psi, y.variable) for k, y in pairs)
        return sp.Add(*map(Expected, terms))
