"""Drawing the disorder of one sample."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol
from replicatk.semantics.arrays import Links, require_memory
from replicatk.semantics.model import Dynamics
from replicatk.semantics.names import check_names
from replicatk.semantics.parameters import Values, pattern_count, real_number, whole_number
from replicatk.semantics.run import disorder_of, read_start, read_values

_BLOCK = 256


def seed_of(rng: Any) -> int:
    """One integer that reproduces the run. A generator is advanced, so that its next run differs."""
    if isinstance(rng, int | np.integer):
        if rng < 0:
            raise InvalidInput(f"the seed `rng` must not be negative; got {rng}.")
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"`rng` must be a seed or a NumPy generator, not {rng!r}.") from error


def check_memory(symbols: Collection[sp.Symbol], values: Values, tridiagonal: bool) -> None:
    size = int(values[N])
    matrices = [symbol for symbol in symbols if isinstance(symbol, MatrixSymbol) and not tridiagonal]
    require_memory(
        len(matrices) * size**2,
        f"N = {size:,} with the dense {' and '.join(map(str, matrices))}",
        "Use a smaller N. One antisymmetric matrix with Gaussian patterns needs no N × N array, and rk.evolve() "
        "gives N = ∞.",
    )
    vectors = sum(pattern_count(s.period, values) if s.period else 1 for s in symbols if isinstance(s, RandomSymbol))
    require_memory((vectors + 30) * size, f"N = {size:,} with {vectors:,} random vectors", "Use a smaller N.")


def draw(
    symbols: Sequence[sp.Symbol],
    given: Mapping[sp.Symbol, Any],
    values: Values,
    seed: int,
    sample: int,
    tridiagonal: bool,
) -> dict[sp.Symbol, Any]:
    """Complete `given`. Each piece of each sample has a stream of its own, whatever else is drawn or supplied."""
    arrays, size = dict(given), int(values[N])
    kinds = [
        (isinstance(s, MatrixSymbol), s.sign > 0 if isinstance(s, MatrixSymbol) else s.period != 0) for s in symbols
    ]
    for position, symbol in enumerate(symbols):
        if symbol in arrays:
            continue
        key = (sample, *map(int, kinds[position]), kinds[:position].count(kinds[position]))
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
        if isinstance(symbol, MatrixSymbol):
            deviation = _number(symbol.scale, values) / np.sqrt(size)
            arrays[symbol] = (
                _tridiagonal(rng, size, deviation) if tridiagonal else _dense(rng, size, deviation, symbol.sign)
            )
        else:
            shape = (pattern_count(symbol.period, values), size) if symbol.period else (size,)
            law = [_number(value, values) for value in symbol.values]
            arrays[symbol] = rng.choice(law, shape) if law else rng.standard_normal(shape)
    return arrays


def _number(expr: sp.Expr, values: Values) -> float:
    return real_number(expr.subs(dict(values)), f"`{expr}`")


def _dense(rng: np.random.Generator, size: int, deviation: float, sign: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    for first in range(0, size, _BLOCK):  # in blocks, so that no second N × N array is needed
        rows = slice(first, first + _BLOCK)
        upper = deviation * np.triu(rng.standard_normal(matrix[rows, first:].shape), 1)
        matrix[rows, first:] = upper
        matrix[first:, rows] += sign * upper.T
    return matrix


def _tridiagonal(rng: np.random.Generator, size: int, deviation: float) -> Links:
    """Householder reflections turn an antisymmetric Gaussian matrix into this one, with entries χ_(N−k)."""
    above = deviation * np.sqrt(rng.chisquare(np.arange(size - 1, 0, -1)))
    sites = np.arange(size)
    weights = np.stack([np.append(0, -above), np.append(above, 0)])
    return Links(weights, np.stack([np.maximum(sites - 1, 0), np.minimum(sites + 1, size - 1)]))


def draw_disorder(
    model: Dynamics,
    *,
    N: int,
    rng: Any = None,
    sample: int = 0,
    initial: Any = None,
    params: Any = None,
    **keywords: Any,
) -> dict[str, np.ndarray]:
    """The disorder that `rk.simulate(..., matrix="dense")` draws for one sample, by name, to pass as `disorder=`.

    `initial` is needed only if the start holds disorder that the model does not.
    """
    start = [] if initial is None else list(read_start(model, initial)[0].values())
    check_names(*model.written, *start)
    symbols = disorder_of(model.written, start)
    values = read_values([*model.written, *start], {}, whole_number(N, "`N`"), keywords, params, needed=symbols)
    check_memory(symbols, values, tridiagonal=False)
    arrays = draw(symbols, {}, values, seed_of(rng), whole_number(sample, "`sample`", minimum=0), tridiagonal=False)
    return {symbol.name: array for symbol, array in arrays.items()}
