"""How fast the spins freeze on the way to Laplace's limit: q_diag − q falls as exp(−activation/T).

A spin fluctuates with the weight exp(−gap/T), where the gap to another value s′ is at rest

    margin = e(s) − e(s′) − w d²/2,        d = |s − s′|.

Noise that departs by δ from its shift narrows the gap by d δ, and costs |n| δ²/2w. The cheapest δ either leaves a
part of the gap or closes it. A value of the site's tilted disorder that is not the best one adds its own cost.
"""

from collections.abc import Mapping, Sequence

import sympy as sp

from replicatk.errors import NoSolution, UnsupportedModel

# e(s) for each value of a spin.
Gains = Mapping[sp.Expr, sp.Expr]


def activation(frozen: Sequence[Sequence[Gains]], shift: sp.Expr, replicas: sp.Expr, sign: sp.Expr) -> sp.Expr:
    """`frozen` has, for each value of a site's frozen disorder, the gains at each value of its tilted disorder."""
    costs = []
    for tilted in frozen:
        tops = [sp.Max(*gains.values()) for gains in tilted]
        if len(set(tops)) > 1 and len(tilted[0]) > 2 and shift != 0:
            raise UnsupportedModel(
                "the activation energy of spins with more than two values is derived only where all values of a "
                "site's tilted disorder are equally good. Solve at small T, with `digits=`."
            )
        best = (sp.Max if sign > 0 else sp.Min)(*tops)
        if any(top == best and _margin(gains, shift).is_negative for top, gains in zip(tops, tilted, strict=True)):
            raise NoSolution(
                "the margin is negative at these values, so they are no solution at T = 0. Take the order parameters "
                "from `rk.solve(..., T=0)`."
            )
        costs += [
            replicas * (best - top) + _at(gains, shift, replicas) for top, gains in zip(tops, tilted, strict=True)
        ]
    return sp.Min(*costs)


def _margin(gains: Gains, shift: sp.Expr) -> sp.Expr:
    """That of the best value. For any other it is lower, or else negative too."""
    return sp.Max(*(sp.Min(*(lead - spread / 2 for lead, spread in _competitors(gains, s, shift))) for s in gains))


def _competitors(gains: Gains, s: sp.Expr, shift: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
    """e(s) − e(s′) and w d², for each other value."""
    return [(gains[s] - gain, (s - other) ** 2 * shift) for other, gain in gains.items() if other != s]


def _at(gains: Gains, shift: sp.Expr, replicas: sp.Expr) -> sp.Expr:
    cases = []
    for competitors in (_competitors(gains, s, shift) for s in gains):
        cheapest = sp.Min(*(_cost(lead - spread / 2, spread, -replicas) for lead, spread in competitors))
        cases.append((cheapest, sp.And(*(lead >= 0 for lead, _ in competitors))))
    return sp.Piecewise(*cases[:-1], (cases[-1][0], True))


def _cost(margin: sp.Expr, spread: sp.Expr, tilt: sp.Expr) -> sp.Expr:
    """`spread` is w d², and `tilt` is |n|."""
    if spread == 0:
        return margin
    closing = sp.factor(tilt * margin**2 / (2 * spread))
    return sp.Piecewise((margin - spread / (2 * tilt), spread <= tilt * margin), (closing, True))
