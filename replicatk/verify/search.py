"""Looking for a counterexample: Hypothesis draws, and for an inequality the closest calls are pushed further."""

import concurrent.futures
import contextlib
import random
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from scipy import optimize

from replicatk.language.matrices import MatrixExpr
from replicatk.language.symbols import MatrixSymbol, TensorSymbol
from replicatk.verify.arithmetic import FLOATS
from replicatk.verify.claims import Claim
from replicatk.verify.drawing import in_one_texture
from replicatk.verify.explicit import Undefined
from replicatk.verify.scope import Scope, listed_values
from replicatk.verify.shrinking import with_entry

Values = dict[str, Any]


def drawn(scope: Scope, sizes: list[int], count: int, seed: int) -> list[Values]:
    """Up to `count` examples, whatever profile, database or test of its own the caller has in Hypothesis."""
    import hypothesis

    from replicatk.verify.strategies import values_in

    found: list[Values | None] = []
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count,
        derandomize=False,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        backend="hypothesis",
    )

    def collect(values: Values | None) -> None:
        found.append(values)

    def run() -> None:
        test = hypothesis.given(values_in(scope, sizes, seed << 10))(collect)
        hypothesis.seed(seed + sizes[0])(settings(test))()

    # Hypothesis refuses to run inside one of its own tests, which it recognises by the thread.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()
    return [values for values in found if values is not None]


def examples(claim: Claim, count: int, seed: int, is_quick: bool = False) -> Iterator[Values]:
    """Small sizes first, and most of the examples there."""
    scope = claim.scope
    if not scope.arrays or "N" in scope.fixed:
        yield from drawn(scope, [1], count if scope.scalars else 1, seed)
        return
    if is_quick:
        yield from (values for size in (1, 2, 3, 5) for values in drawn(scope, [size], max(count // 4, 1), seed))
        return
    has_matrix = any(isinstance(s, MatrixSymbol | TensorSymbol) for s in scope.arrays)
    largest = 16 if isinstance(claim.left, MatrixExpr) else 40 if has_matrix else 1200
    beyond = {min(size, largest) for size in (scope.degree + 1, *(int(x) + 1 for x in scope.constants[-2:]))}
    orders = {s.order + 1 for s in scope.arrays if isinstance(s, TensorSymbol)}
    shares = {1: 0.12, 2: 0.22, 3: 0.22, 4: 0.14, 5: 0.1, 6: 0.05, 8: 0.06, 13: 0.04, min(largest, 128): 0.015}
    for size, share in sorted((dict.fromkeys(beyond, 0.015) | dict.fromkeys(orders, 0.1) | shares).items()):
        yield from drawn(scope, [size], max(2, round(count * share)), seed)
        yield from filter(None, (in_one_texture(scope, size, texture, seed) for texture in ("aligned", "uniform")))


class _Found(Exception):
    pass


def _margin(claim: Claim, values: Mapping[str, Any]) -> float:
    """By how much the inequality holds, as a share of its terms, so that shrinking everything gains nothing."""
    explicit = claim.scope.explicit(values)
    try:
        if isinstance(claim.left, sp.Expr) and not claim.is_form:
            terms = [float(FLOATS.number(explicit(term))) for term in sp.Add.make_args(claim.left)]
            margin = claim.way * sum(terms) / (sum(map(abs, terms)) if len(terms) > 1 else 1 + abs(terms[0]))
        elif claim.is_form and isinstance(claim.left, MatrixExpr | sp.MatrixBase):
            matrix = claim.way * FLOATS.number(explicit(claim.left))
            margin = np.linalg.eigvalsh(matrix + matrix.T)[0] / (1 + float(np.abs(matrix).max()))
        else:
            margin = min(claim.way * FLOATS.number(x.left) for x in claim.comparisons(values))
    except (Undefined, ArithmeticError, np.linalg.LinAlgError):
        return 9
    return float(margin) if np.isfinite(margin) else 9


def descents(claim: Claim, passed: list[Values], budget: int, seed: int) -> Iterator[Values]:
    """Examples at which the margin is negative, from a local search that starts at some with the least."""
    by_size: dict[Any, list[tuple[float, Values]]] = {}
    for values in passed:
        # At an exact tie everything may vanish, and nothing then shows the way.
        if (not claim.scope.arrays or values["N"] <= 5) and (margin := _margin(claim, values)) > 0:
            by_size.setdefault(values["N"] if claim.scope.arrays else 0, []).append((margin, values))
    each = 6 // max(len(by_size), 1) or 1
    shares = {size: 1 / max(size, 1) for size in by_size}
    for size, group in by_size.items():
        for _, values in sorted(group, key=lambda pair: pair[0])[:each]:
            try:
                _descend(claim, values, int(budget * shares[size] / sum(shares.values()) / each), random.Random(seed))
            except _Found as found:
                yield found.args[0]


def _descend(claim: Claim, start: Values, budget: int, rng: random.Random) -> None:
    scope, explicit = claim.scope, claim.scope.explicit(start)
    best: list[Any] = [_margin(claim, start), start]
    calls = iter(range(budget))

    def tried(values: Values) -> float:
        next(calls)
        margin = _margin(claim, values) if scope.allows(values) else 9
        if margin < 1e-12 and claim.verdict(values).holds is False:
            raise _Found(values)
        best[:] = min(best, [margin, values], key=lambda pair: pair[0])
        return margin

    counts = set().union(*(period.free_symbols for period in scope.periods)) | scope.exponents
    names = [
        name for name, (s, *_) in scope.scalars.items() if not (s.is_integer or s in counts or name in scope.fixed)
    ]
    places = [(s, k) for s in scope.arrays for k in np.ndindex(np.shape(start[s.name]))]
    listed = [(s, k) for s, k in places if listed_values(s, explicit)]
    free = [(s, k) for s, k in places if (s, k) not in listed and not (isinstance(s, MatrixSymbol) and k[0] >= k[1])]

    def moved(point: np.ndarray) -> Values:
        numbers = [Fraction(f"{x:.15g}") for x in np.clip(np.nan_to_num(point), -1e30, 1e30)]
        values = base | dict(zip(names, numbers, strict=False))
        return with_entry(scope, values, *((s, k, x) for (s, k), x in zip(free, numbers[len(names) :], strict=True)))

    with contextlib.suppress(StopIteration), np.errstate(all="ignore"):
        for symbol, place in rng.sample(listed, min(len(listed), budget // 8)):
            for value in listed_values(symbol, explicit):
                tried(with_entry(scope, best[1], (symbol, place, value)))
        base = best[1]
        point = [*(base[name] for name in names), *(np.asarray(base[s.name])[k] for s, k in free)]
        if point:
            options = {"gtol": 1e-14}
            method = {"method": "BFGS", "options": options} if len(point) > 2 else {"method": "Nelder-Mead", "tol": 0}
            optimize.minimize(lambda x: tried(moved(x)), FLOATS.number(np.array(point)), **method)
