"""nφ as a series in Q alone.

    nφ = A(Q, x) − ½ Σ Q̂_ab Q_ab − Σ x̂_a x_a + S(Q̂, x̂)

A is the energy with the patterns' traces, S is the site's trace, and x are the order parameters of single replicas.
As in `rk.replicate(H).free_energy`, Q̂ makes nφ stationary in Q. x and x̂ solve their own equations at the given Q.
Variable k is the change of x_k from its value in the paramagnet, and variable `count` + k is that of x̂_k.
"""

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.symbols import n
from replicatk.replica.landau.cumulants import log_trace, mark_sets, repeats
from replicatk.replica.landau.graphs import (
    EDGE,
    FIRST,
    SECOND,
    Counting,
    Graph,
    Series,
    collected,
    combined,
    mapped,
    slope_in_overlap,
    slope_in_variable,
    summed_over_root,
)
from replicatk.replica.landau.paramagnet import Paramagnet
from replicatk.replica.theory import BETA


class Derivation:
    def __init__(self, base: Paramagnet, order: int, field_order: int) -> None:
        self.base, self.limit, self.count = base, EDGE * order, len(base.locals)
        has_field = any(x.is_odd and base.energy_slope(x) != 0 for x in base.locals)
        # What is odd is as small as the field, and what is even follows Q² and the field's square.
        even = min(2 * EDGE, 2 * field_order) if has_field else 2 * EDGE
        orders = tuple(field_order if x.is_odd else even for x in base.locals)
        self.counting = Counting(field_order, orders * 2)
        # f is stationary in a variable, which therefore first counts at twice its order.
        moving = [k for k, x in enumerate(base.locals) if 2 * orders[k] <= self.limit and (has_field or not x.is_odd)]
        self.own = [k for k in moving if base.locals[k].symbol is not None]
        self.hats = {self.count + k: k for k in moving}

    def exponent(self) -> Series:
        """nφ, less its value in the paramagnet."""
        counting, limit = self.counting, self.limit
        energy, site = self._energy(), self.base.site.series(self.hats, counting, limit)
        energy, site = (_beyond_quadratic(series) for series in (energy, site))
        slopes = {k: slope_in_variable(energy, k) for k in self.own} | {
            k: slope_in_variable(site, k) for k in self.hats
        }
        pair = slope_in_overlap(energy)
        within, between = self._hessians()
        inverse = _inverse(within)
        # (within + between Σ_b)⁻¹ = inverse + mixing Σ_b
        mixing = between if between.is_zero_matrix else (_inverse(within + n * between) - inverse) / n
        inverse, mixing = (m.applyfunc(lambda c: self.base.names.short(sp.factor(c), "chi")) for m in (inverse, mixing))

        # An error in the variables enters f squared, or through Q̂ with two factors Q.
        depth = max(limit // 2, limit - 2 * EDGE) if any(graph.variables for graph in pair) else limit // 2
        # Each pass is right to a higher order than the one before.
        values: dict[int, Series] = {k: {} for k in slopes}
        for _ in range(limit + 1):
            q_hat = mapped(counting.substituted(pair, values, limit - EDGE), sp.factor)
            forces = [
                counting.substituted(slope, values, depth, q_hat if k in self.hats else None)
                for k, slope in slopes.items()
            ]
            terms = [(inverse, forces), (mixing, list(map(summed_over_root, forces)))]
            previous, values = values, {}
            for i, k in enumerate(slopes):
                total = combined(*((-matrix[i, j], series) for matrix, row in terms for j, series in enumerate(row)))
                values[k] = mapped(total, sp.factor)
            if values == previous:
                break

        coupling = [(_closed(graph), -c / 2) for graph, c in q_hat.items()]
        quadratic = collected(
            (graph, matrix[i, j] / 2)
            for i, k in enumerate(slopes)
            for j, m in enumerate(slopes)
            for matrix, graph in ((within, Graph((tuple(sorted((k, m))),))), (between, Graph(((k,), (m,)))))
        )
        return combined(
            (1, counting.substituted(combined((1, energy), (1, quadratic)), values, limit)),
            (1, counting.substituted(site, values, limit, q_hat)),
            (1, collected(coupling)),
        )

    def _energy(self) -> Series:
        base, counting, h = self.base, self.counting, self.base.theory.hamiltonian
        terms = []
        for marks in mark_sets(self.own, counting, self.limit):
            chosen = [base.locals[k] for k in marks]
            graph = Graph((marks,), fields=int(sum(x.is_odd for x in chosen) == 1))
            terms.append((graph, base.energy_slope(*chosen) / repeats(marks)))
        # Couplings of order 1 are a random field.
        for (power,), c in sp.Poly(BETA**2 * base.theory.covariance / 2, h.q).terms():
            terms.append((Graph(((), ()), ((0, 1),) * power, fields=2 if power == 1 else 0), c))
        diagonal = {k: 0 for k in self.own if base.locals[k].symbol == h.q_diag}
        patterns = (
            (load, log_trace(cumulants, diagonal, counting, self.limit)) for load, _, cumulants in base.patterns
        )
        return combined((1, collected((g, c) for g, c in terms if counting.order(g) <= self.limit)), *patterns)

    def _hessians(self) -> tuple[sp.Matrix, sp.Matrix]:
        """Of nφ in the variables: within one replica, and between any two."""
        energy, site, spread = self.base.hessians
        kept, one = [*self.own, *self.hats], sp.eye(self.count)
        within = sp.Matrix.vstack(energy.row_join(-one), (-one).row_join(site))
        return within.extract(kept, kept), sp.diag(0 * one, spread).extract(kept, kept)


def _beyond_quadratic(series: Series) -> Series:
    """Without the linear terms, which cancel in the paramagnet, and without the Hessian."""
    return {graph: c for graph, c in series.items() if graph.edges or graph.fields or len(graph.variables) > 2}


def _inverse(hessian: sp.Matrix) -> sp.Matrix:
    try:
        return hessian.inv().applyfunc(sp.factor) if hessian else hessian
    except sp.matrices.exceptions.NonInvertibleMatrixError as error:
        raise UnsupportedModel(
            "another order parameter is critical at every temperature, so f is no power series in Q. Use rk.solve()."
        ) from error


def _closed(graph: Graph) -> Graph | None:
    """Σ_ab Q_ab times a series with the roots a and b."""
    a, b = graph.root(FIRST), graph.root(SECOND)
    bare = graph.marked(a, remove=(FIRST,)).marked(b, remove=(SECOND,))
    return None if a == b else bare._replace(edges=(*bare.edges, (a, b)))
