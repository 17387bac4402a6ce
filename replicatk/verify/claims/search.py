"""The examples at which a claim is tried: those that Hypothesis draws, corners, and scans of each parameter."""

import concurrent.futures
import functools
import os
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from replicatk.language.matrices import MatrixExpr
from replicatk.language.symbols import MatrixSymbol, N, TensorSymbol
from replicatk.verify.claims.claim import Claim
from replicatk.verify.examples.drawing import SEED_BITS, corners
from replicatk.verify.examples.scope import ExampleValues, Scope

# Each N with its share of the examples. Most false claims fail at a small one, where an example is cheap.
_USUAL_SHARES = {1: 0.12, 2: 0.22, 3: 0.22, 4: 0.14, 5: 0.1, 6: 0.05, 8: 0.06, 13: 0.04}
# The shares of an N just beyond a number in the claim, and of one just beyond the order of a tensor.
_THRESHOLD_SHARE, _TENSOR_SHARE = 0.015, 0.1
# The largest N at which exact arithmetic is quick: for products of matrices, a matrix on vectors, and vectors alone.
_LARGEST_FOR_MATRICES, _LARGEST_WITH_A_MATRIX, _LARGEST_FOR_VECTORS = 16, 40, 1200
# A few examples are as large as this in any case, for what fails only with many sites.
_LARGE = 128
# A scan costs one example for each value. So it has an N up to this, and takes so many of the claim's numbers.
_SCANNED_SITES, _SCANNED_NUMBERS = 3, 8
# A whole parameter also takes all of these, since a formula may fail at a single one.
_SCANNED_INTEGERS = range(-8, 65)


def drawn(scope: Scope, size: int, count: int, seed: int) -> list[ExampleValues]:
    """Up to `count` examples, whatever profile, database or test of its own the caller has in Hypothesis."""
    import hypothesis

    from replicatk.verify.examples.choices import values_in

    found: list[ExampleValues | None] = []
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count if scope.scalars or scope.functions else 1,
        derandomize=False,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        backend="hypothesis",
    )

    def collect(values: ExampleValues | None) -> None:
        found.append(values)

    def run() -> None:
        test = hypothesis.given(values_in(scope, [size], seed << SEED_BITS))(collect)
        hypothesis.seed(seed + size)(settings(test))()

    _own_thread(os.getpid()).submit(run).result()
    return [values for values in found if values is not None]


@functools.cache
def _own_thread(process: int) -> concurrent.futures.Executor:
    """Hypothesis refuses to run in the thread of one of its tests, and collects all garbage in each new one."""
    return concurrent.futures.ThreadPoolExecutor(1)


def first_examples(scope: Scope, count: int, seed: int) -> Iterator[ExampleValues]:
    sizes = (1, 2, 3, 5) if scope.has_free_size else (1,)
    for size in sizes:
        yield from drawn(scope, size, max(count // len(sizes), 1), seed)


def examples(claim: Claim, count: int, seed: int) -> Iterator[ExampleValues]:
    """Small sizes first, and most of the examples there."""
    scope = claim.scope
    for size, share in sorted(_shares(claim).items()):
        yield from drawn(scope, size, max(2, round(count * share)), seed)
        if scope.arrays:
            yield from corners(scope, size, seed)


def _shares(claim: Claim) -> dict[int, float]:
    """Each N, with its share of the examples."""
    scope = claim.scope
    if not scope.has_free_size:
        return {1: 1}
    has_matrix = any(isinstance(s, MatrixSymbol | TensorSymbol) for s in scope.arrays)
    largest = _LARGEST_WITH_A_MATRIX if has_matrix else _LARGEST_FOR_VECTORS
    if isinstance(claim.left, MatrixExpr):
        largest = _LARGEST_FOR_MATRICES
    thresholds = [scope.degree, *map(int, scope.constants[-2:])]
    shares = {min(threshold + 1, largest): _THRESHOLD_SHARE for threshold in thresholds}
    shares |= {s.order + 1: _TENSOR_SHARE for s in scope.arrays if isinstance(s, TensorSymbol)}
    return shares | _USUAL_SHARES | {min(largest, _LARGE): _THRESHOLD_SHARE}


def scans(scope: Scope, passed: list[ExampleValues]) -> Iterator[ExampleValues]:
    """From one example, each parameter in turn takes the claim's own numbers, and a whole one all small values."""
    small = [values for values in passed if not scope.has_free_size or values["N"] <= _SCANNED_SITES]
    if not small or scope.has_integrals:
        return
    start = max(small, key=_entries_in_use)
    numbers = {way * x for x in scope.constants[-_SCANNED_NUMBERS:] for way in (1, -1)}
    whole = {round(x) + k for x in numbers for k in (-1, 0, 1)} | set(_SCANNED_INTEGERS)
    for name, (symbol, *_) in scope.scalars.items():
        is_size = symbol in scope.exponents or (scope.arrays and symbol in scope.counts | {N})
        if name not in scope.fixed | scope.equations and not is_size:
            changed = (start | {name: Fraction(x)} for x in sorted(whole if symbol.is_integer else numbers, key=abs))
            yield from filter(None, map(scope.allowed, changed))


def _entries_in_use(values: ExampleValues) -> float:
    """The share of them. Each 0 may hide a term."""
    return float(np.mean([np.mean(np.asarray(x) != 0) for x in values.values() if np.size(x)] or [0]))
