"""The printed equations with matrix overlaps, with each of their signs written out as the integral that it means."""

import itertools
from collections.abc import Iterator, Sequence

import sympy as sp

from replicatk.language.formulas.formula import bare
from replicatk.language.formulas.sheet import Row
from replicatk.language.functions import Grouped, as_cases, corner_arguments
from replicatk.language.measures import Gaussian, Measure, Variable, derivative, nested_mean
from replicatk.language.monomials import monomials
from replicatk.language.symbols import T
from replicatk.replica.entries import Kinks, averages_over, by_kind
from replicatk.replica.matrix.channels import ShownChannel
from replicatk.replica.matrix.notation import Expected, Force, InlineMatrix, LogExpected, Optimum, Slope
from replicatk.semantics.channels import entries_in


def written_out(rows: Sequence[Row], channels: Sequence[ShownChannel]) -> list[Row]:
    """The first row is that of f."""
    integrals = {channel.psis[0]: ChannelIntegrals(channel) for channel in channels}

    def explicit(expr: sp.Expr) -> sp.Expr:
        if isinstance(expr, LogExpected):
            return integrals[expr.args[0]].value
        if isinstance(expr, Expected) and expr.args[1] == 0:  # the overlap of two teachers
            return nested_mean(expr.args[0], averages_over(entries_in(expr.args[0]), sp.S.Zero, 0))
        if isinstance(expr, Expected):
            return integrals[expr.args[1]].mean(expr.args[0])
        if isinstance(expr, Slope):
            return derivative(explicit(rows[0][1]), expr.args[1])
        return expr.func(*map(explicit, expr.args)) if expr.has(Expected, LogExpected) else bare(expr)

    return [(bare(explicit(left)), bare(explicit(right))) for left, right in rows]


class ChannelIntegrals:
    """The Gaussians of a channel are combinations of independent `units`. Each level adds a field to its centre."""

    def __init__(self, channel: ShownChannel) -> None:
        self.channel, levels = channel, channel.levels
        ((self.gaussians, covariance),) = channel.laws.items()
        self._named = {name: value for name, value in channel.definitions if isinstance(name, Force)}
        self._inverses = {
            symbol: entry
            for name, value in channel.definitions
            if isinstance(name, InlineMatrix)
            for symbol, entry in zip(name.args[0], value.args[0].inv(), strict=True)
        }
        self.units = [Variable(f"z_{x.name}") for x in self.gaussians]
        self.root = _cholesky(covariance)
        self.fields = [Variable(f"z{level}") for level in range(1, levels.steps + 1)]
        self._places = dict(zip(self.gaussians, self.root * sp.Matrix(self.units), strict=True))
        self._places[channel.centres[0]] += sp.Add(*self.fields)

        self.added = [after - before for before, after in itertools.pairwise(channel.variances)]
        laws = [(z, levels.tilts[0], sp.S.One) for z in self.units]
        laws += zip(self.fields, levels.tilts[1:], self.added, strict=True)
        self.measures: list[Measure] = []
        psi, corners = self._placed(channel.trace), list(self._corners())
        for position, (z, tilt, variance) in reversed(list(enumerate(laws))):
            kinks = _zeros(corners, z, [inner for inner, _, _ in laws[position + 1 :]])
            self.measures.append(Gaussian.of([z], tilt, psi, [variance], kinks))
            psi = self.measures[-1].log_mean()
        for entries, tilt in zip(by_kind(channel.disorder), (levels.tilts[0], 0), strict=True):
            self.measures += averages_over(entries, psi, tilt)
            psi = self.measures[-1].log_mean()
        self.value = psi

    def mean(self, integrand: sp.Expr) -> sp.Expr:
        if integrand == self.channel.psis[0]:
            return self.value
        smooth = sp.Add(*map(self._by_parts, sp.Add.make_args(integrand)))
        return nested_mean(self._placed(smooth), self.measures)

    def _by_parts(self, term: sp.Expr) -> sp.Expr:
        """A slope in a teacher's field, or at T = 0, can have δ peaks. E[∂A/∂x] = E[A (score − tilt · ∂ψ/∂x)]."""
        channel, (factor, slope) = self.channel, term.as_coeff_Mul()
        if not isinstance(slope, Slope):
            return term
        function, x = slope.args
        if x in channel.centres and not channel.levels.is_cold:
            return term
        if x in channel.centres and self.fields:
            level, score = -1, self.fields[-1] / self.added[-1]
        else:
            level, score = 0, self.root.T.upper_triangular_solve(sp.Matrix(self.units))[self.gaussians.index(x)]
        shift = channel.levels.tilts[level] * function * Slope(channel.psis[level], x)
        return factor * function * score - factor * shift

    def _placed(self, expr: sp.Expr) -> sp.Expr:
        """In the units and the fields of the levels."""
        channel, outer = self.channel, self.channel.psis[:-1]
        if not expr.has(*outer):
            return self._innermost(expr).xreplace(self._places)
        if isinstance(expr, Slope):  # that of an outer ψ is the mean slope within its block
            depth = len(outer) - outer.index(expr.args[0])
            return nested_mean(self._placed(channel.slopes[0]), self.measures[:depth])
        return expr.func(*map(self._placed, expr.args))

    def _innermost(self, expr: sp.Expr) -> sp.Expr:
        """As a function of the centres."""
        channel = self.channel
        if channel.levels.is_cold:
            pairs = zip(channel.centres, channel.slopes, strict=True)
            expr = expr.xreplace({Slope(channel.psis[-1], x): slope for x, slope in pairs})
        expr = expr.xreplace(self._named).xreplace({channel.psis[-1]: channel.trace})
        expr = expr.replace(Optimum, lambda x: nested_mean(x, channel.measures))
        return expr.replace(Slope, derivative).xreplace(self._inverses)

    def _corners(self) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        """Functions that vanish where ψ turns sharply, each with the range of its values over which it does."""
        variables = self.channel.variables
        heat = sp.S.Zero if self.channel.levels.is_cold else T
        exponent = as_cases(self._placed(self.channel.measures[0].psi * (heat or 1)), *variables)
        exponent = exponent.replace(Grouped, lambda x: x)
        yield from ((x, sp.S.Zero) for x in corner_arguments(exponent) if not x.has(*variables))
        x, *others = variables
        if others:
            return
        for first, second in itertools.combinations(getattr(x, "values", ()), 2):
            yield exponent.xreplace({x: first}) - exponent.xreplace({x: second}), 2 * heat
        # The best value of a real variable sticks at a corner until the slope on one side changes its sign.
        folded = sp.piecewise_fold(exponent)
        branches = [value for value, _ in folded.args] if isinstance(folded, sp.Piecewise) else [folded]
        for (corner, _), branch in itertools.product(self.channel.measures[0].kinks, branches):
            slope, bend = (branch.diff(x, order).xreplace({x: self._placed(corner)}) for order in (1, 2))
            if not branch.has(sp.oo, -sp.oo):
                yield slope, sp.sqrt(heat * abs(bend))


def _zeros(functions: Sequence[tuple[sp.Expr, sp.Expr]], z: Variable, inner: Sequence[Variable]) -> Kinks:
    """Of those that are linear in z, and hold no variable that is integrated before it."""
    found = []
    for function, width in functions:
        parts = monomials(function, [z])
        if z in parts and set(parts) <= {1, z} and not function.has(*inner):
            found.append((-parts.get(1, 0) / parts[z], width / abs(parts[z])))
    return list(dict.fromkeys(found))


def _cholesky(covariance: sp.MatrixBase) -> sp.Matrix:
    """SymPy's own writes absolute values and conjugates where it cannot see that the matrix is positive."""
    root = sp.zeros(*covariance.shape)
    for row in range(covariance.rows):
        for column in range(row + 1):
            rest = covariance[row, column] - sum(root[row, k] * root[column, k] for k in range(column))
            root[row, column] = sp.sqrt(rest) if row == column else rest / root[column, column]
    return root
