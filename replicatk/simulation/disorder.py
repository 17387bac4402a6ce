"""Drawing the disorder of one sample."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.drawing import GaussianRows, correlate_on_device
from replicatk.codegen.schemes.fixed import key_of
from replicatk.errors import InvalidInput
from replicatk.language.symbols import Disorder, DrawnSymbol, MatrixSymbol, N, RandomSymbol, TensorSymbol
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.runtime.memory import require_memory
from replicatk.semantics.arguments import Initial, Params, Seed
from replicatk.semantics.arrays import Links, array_shape
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import law_of
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.model import MotionModel, check_fit_for_motion
from replicatk.semantics.names import check_names
from replicatk.semantics.parameters import Values, value_of, whole_number
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import read_values
from replicatk.semantics.seeds import seed_of
from replicatk.semantics.start import read_start

_BLOCK = 256
# So many numbers are drawn at a time, which stay in the processor's cache and leave Ctrl-C its turn.
_PIECE = 2**16
# From so many entries on, a matrix or a tensor of a motion comes from the counter-based stream, which a GPU can draw
# too. NumPy's generator would take 40 ms and more. This number decides what a seed draws, so it never changes.
_LARGE = 2**22
# A large tensor is drawn in rows of this length, which never changes either.
_TENSOR_ROW = 2**16
# Small samples of a Hamiltonian share a random stream, about this many numbers to each.
_STREAM = 2**14
# The stages of a step, and what else is kept of each state.
_WORKING_VECTORS = 30
# What to do instead if a matrix is too large.
_FOR_DYNAMICS = "One antisymmetric matrix with Gaussian patterns needs no N × N array, and rk.evolve() gives N = ∞."
FOR_STATICS = "rk.solve() gives N = ∞."


def check_drawable(
    symbols: Collection[sp.Symbol],
    values: Values,
    tridiagonal: bool = False,
    cure: str = _FOR_DYNAMICS,
    copies: int = 1,
    states: int = 1,
) -> None:
    """Refuse disorder that does not fit into memory or has no law at these values, before anything is compiled.

    There must be room for so many `copies` of it, and for the work on so many vectors of `states`.
    """
    size = int(values[N])
    matrices = [symbol for symbol in symbols if isinstance(symbol, MatrixSymbol) and not tridiagonal]
    dense = " and ".join(matrix.name for matrix in matrices)
    numbers = sum(math.prod(shape_of(matrix, values)) for matrix in matrices)
    require_memory(copies * numbers, f"N = {size:,} with the dense {dense}", f"Use a smaller N. {cure}")
    for matrix in matrices:
        _symmetry(matrix, values)
    if tensors := [symbol for symbol in symbols if isinstance(symbol, TensorSymbol)]:
        # A gradient keeps two numbers for each entry of a tensor of the next lower order.
        numbers += sum(math.comb(size, k.order) + 2 * math.comb(size, k.order - 1) for k in tensors)
        names = " and ".join(f"`{symbol.name}`" for symbol in [*tensors, *matrices])
        require_memory(copies * numbers, f"N = {size:,} with {names}", "Use a smaller N.")
    vectors = sum(vector_count(s, values) for s in symbols if isinstance(s, DrawnSymbol))
    numbers = copies * (numbers + vectors * size) + _WORKING_VECTORS * states * size
    require_memory(numbers, f"N = {size:,} with {vectors:,} random vectors", "Use a smaller N.")


def draw(
    symbols: Sequence[sp.Symbol],
    given: Mapping[sp.Symbol, BackendArray],
    values: Values,
    seed: int,
    sample: int,
    tridiagonal: bool,
    on_device: Mapping[sp.Symbol, np.dtype] = {},
) -> dict[sp.Symbol, BackendArray]:
    """Complete `given`. Each piece of each sample has a stream of its own, whatever else is drawn or supplied.

    The large pieces in `on_device` are drawn on the GPU, in these precisions.
    """
    arrays, size = dict(given), int(values[N])
    kinds = list(map(_kind, symbols))
    for position, symbol in enumerate(symbols):
        if symbol in arrays:
            continue
        key = (sample, *kinds[position], kinds[:position].count(kinds[position]))
        sequence = np.random.SeedSequence(seed, spawn_key=key)
        rng = np.random.default_rng(sequence)
        if is_large(symbol, values, tridiagonal):
            arrays[symbol] = _from_stream(symbol, values, key_of(sequence), on_device.get(symbol))
        elif isinstance(symbol, RandomSymbol):
            arrays[symbol] = _Entries(symbol, values).draw(rng, shape_of(symbol, values))
        elif isinstance(symbol, TensorSymbol):
            arrays[symbol] = _gaussian(rng, shape_of(symbol, values), deviation(symbol, values))
        elif tridiagonal:
            arrays[symbol] = _tridiagonal(rng, size, deviation(symbol, values))
        elif symbol.is_mirrored:
            arrays[symbol] = _mirrored(rng, size, deviation(symbol, values), symbol.sign)
        else:
            arrays[symbol] = _gaussian(rng, (size, size), deviation(symbol, values))
            _correlate(arrays[symbol], _symmetry(symbol, values))
    return arrays


def is_large(symbol: sp.Symbol, values: Values, tridiagonal: bool) -> bool:
    """Whether it is drawn from the counter-based stream."""
    is_dense = isinstance(symbol, TensorSymbol) or (isinstance(symbol, MatrixSymbol) and not tridiagonal)
    return is_dense and math.prod(shape_of(symbol, values)) >= _LARGE


def _from_stream(
    symbol: MatrixSymbol | TensorSymbol, values: Values, key: int, on_device: np.dtype | None
) -> BackendArray:
    """A matrix is drawn below its diagonal, and above it too unless one half fixes the other."""
    shape, is_matrix = shape_of(symbol, values), isinstance(symbol, MatrixSymbol)
    width, is_triangle = (shape[1], symbol.is_mirrored) if is_matrix else (_TENSOR_ROW, False)
    rows = GaussianRows(math.prod(shape), width, is_triangle, key, deviation(symbol, values))
    array = (rows.on_host() if on_device is None else rows.on_device(on_device)).reshape(shape)
    if is_matrix and on_device is None:
        _correlate(array.T, _symmetry(symbol, values))
    elif is_matrix:
        correlate_on_device(array, _symmetry(symbol, values))
    return array


def _kind(symbol: Disorder) -> tuple[int, int]:
    """Each kind numbers its streams by itself. These pairs decide what a seed draws, so they never change."""
    if isinstance(symbol, RandomSymbol):
        return 0, int(symbol.period != 0)
    if isinstance(symbol, TensorSymbol):
        return 2, symbol.order
    return 1, {-1: 0, 1: 1}.get(symbol.symmetry, 2)


class Ensemble:
    """Any range of the samples of one piece of a Hamiltonian's disorder. A sample depends only on its number."""

    def __init__(self, symbol: sp.Symbol, position: int, values: Values, seed: int) -> None:
        self.symbol, self.position, self.seed = symbol, position, seed
        self.shape = shape_of(symbol, values)
        self.entries = _Entries(symbol, values)
        self.width = 1.0 if isinstance(symbol, DrawnSymbol) else deviation(symbol, values)
        self.symmetry = _symmetry(symbol, values) if isinstance(symbol, MatrixSymbol) and symbol.is_square else None

    def samples(self, first: int, last: int) -> np.ndarray:
        is_mirrored = isinstance(self.symbol, MatrixSymbol) and self.symbol.is_mirrored
        count = math.comb(self.shape[0], 2) if is_mirrored else math.prod(self.shape)
        shared = max(1, _STREAM // max(count, 1))
        blocks = []
        for block in range(first // shared, (last - 1) // shared + 1):
            rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(self.position, block)))
            blocks.append(self.entries.draw(rng, (min(shared, last - block * shared), count)))
        drawn = self.width * np.concatenate(blocks)[first % shared :]
        blocks.clear()
        if is_mirrored:
            return from_upper(drawn, self.shape[0], self.symbol.sign)
        drawn = drawn.reshape(len(drawn), *self.shape)
        if self.symmetry is not None:
            for matrix in drawn:
                _correlate(matrix, self.symmetry)
        return drawn


def shape_of(symbol: sp.Symbol, values: Values) -> tuple[int, ...]:
    """A tensor is the list of its entries with i₁ < … < i_p, in lexicographic order."""
    if isinstance(symbol, TensorSymbol):
        return (math.comb(int(values[N]), symbol.order),)
    return array_shape(symbol, values)


def vector_count(symbol: Disorder, values: Values) -> int:
    """How many rows of N numbers its array fills."""
    return -(-math.prod(shape_of(symbol, values)) // int(values[N]))


def from_upper(entries: np.ndarray, size: int, sign: int) -> np.ndarray:
    """A matrix with a zero diagonal for each row of `entries`, which lists its upper triangle."""
    upper = np.zeros((len(entries), size, size))
    upper[np.broadcast_to(~np.tri(size, dtype=bool), upper.shape)] = entries.ravel()
    return upper + upper.mT if sign > 0 else upper - upper.mT


def deviation(symbol: MatrixSymbol | TensorSymbol, values: Values) -> float:
    """The standard deviation of one coupling."""
    if isinstance(symbol, MatrixSymbol):
        return value_of(symbol.scale, values) / np.sqrt(values[N])
    variance = math.factorial(symbol.order) / (2 * int(values[N]) ** (symbol.order - 1))
    return value_of(symbol.scale, values) * np.sqrt(variance)


def _symmetry(matrix: MatrixSymbol, values: Values) -> float:
    if abs(eta := value_of(matrix.symmetry, values, f"the symmetry of `{matrix.name}`,")) > 1:
        raise InvalidInput(
            f"the symmetry of `{matrix}` is `{matrix.symmetry}` = {eta}. It is the correlation of mirrored entries, so "
            "give it a value from -1 to 1."
        )
    return eta


class _Entries:
    """Independent entries from a symbol's listed law, or else unit Gaussians."""

    def __init__(self, symbol: sp.Symbol, values: Values) -> None:
        self.law = law_of(symbol, values) if isinstance(symbol, DrawnSymbol) and symbol.values else None
        self.is_weighted = isinstance(symbol, DrawnSymbol) and symbol.is_weighted

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.law is None:
            return rng.standard_normal(shape)
        # With weights, each entry is a quantile of one uniform number, also where they happen to be equal. So one
        # seed gives samples that change little with the weights.
        probabilities = self.law.probabilities if self.is_weighted else None
        array = np.empty(shape)
        for first in range(0, array.size, _PIECE):  # all at once, the choices would take as much room again
            piece = array.reshape(-1)[first : first + _PIECE]
            piece[:] = rng.choice(self.law.values, len(piece), p=probabilities)
        return array


def _gaussian(rng: np.random.Generator, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    array = np.empty(shape)
    for first in range(0, array.size, _PIECE):
        stop_if_cancelled()
        piece = rng.standard_normal(out=array.reshape(-1)[first : first + _PIECE])
        piece *= deviation
    return array


def _correlate(matrix: np.ndarray, eta: float) -> None:
    """Below the diagonal, J_ji = η J_ij + √(1 − η²) z. So one seed gives a matrix that is continuous in η."""
    fresh = math.sqrt(1 - eta**2)
    tiles = [slice(first, first + _BLOCK) for first in range(0, len(matrix), _BLOCK)]
    for rows, columns in itertools.combinations_with_replacement(tiles, 2):
        stop_if_cancelled()
        upper = matrix[rows, columns]
        lower = eta * upper.T
        if fresh:
            lower += fresh * matrix[columns, rows]
        matrix[columns, rows] = np.triu(upper, 1) + np.tril(lower, -1) if rows == columns else lower


def _mirrored(rng: np.random.Generator, size: int, deviation: float, sign: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    # In blocks of rows, so that no second N × N array is needed, and no single call touches all of the memory.
    for first in range(0, size, _BLOCK):
        stop_if_cancelled()
        rows = slice(first, first + _BLOCK)
        upper = deviation * np.triu(rng.standard_normal(matrix[rows, first:].shape), 1)
        matrix[rows, first:], matrix[rows, :first] = upper, sign * matrix[:first, rows].T
        matrix[rows, rows] += sign * upper[:, :_BLOCK].T
    return matrix


def _tridiagonal(rng: np.random.Generator, size: int, deviation: float) -> Links:
    """Householder reflections turn an antisymmetric Gaussian matrix into this one, with entries χ_(N−k)."""
    above = deviation * np.sqrt(rng.chisquare(np.arange(size - 1, 0, -1)))
    sites = np.arange(size)
    weights = np.stack([np.append(0, -above), np.append(above, 0)])
    return Links(weights, np.stack([np.maximum(sites - 1, 0), np.minimum(sites + 1, size - 1)]))


def draw_disorder(
    model: MotionModel | Hamiltonian,
    *,
    N: int,
    rng: Seed = None,
    sample: int = 0,
    initial: Initial | None = None,
    params: Params = None,
    **keywords: float,
) -> dict[str, np.ndarray]:
    """Draw one sample of the disorder as arrays, to inspect or to pass as `disorder=`.

    With the same seed it is the sample that `rk.simulate(..., matrix="dense")`, `rk.enumerate_states` and
    `rk.monte_carlo` draw.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or Hamiltonian
        The model whose disorder is drawn.
    N : int
        The number of sites.
    rng : int or numpy.random.Generator, optional
        The seed.
    sample : int
        The number of the sample, counted from 0.
    initial : dict, optional
        The start, if it holds disorder that the model does not.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **keywords : float
        The values of the parameters that the law of the disorder holds.

    Returns
    -------
    dict
        An array under the name of each piece of disorder. Patterns are rows.

    Examples
    --------
    >>> import replicatk as rk
    >>> x, xi, J = rk.Vector("x"), rk.Patterns("xi", count=3), rk.RandomMatrix("J", "symmetric")
    >>> sample = rk.draw_disorder(rk.Dynamics({x: J @ x + xi[0]}), N=50, rng=0)
    >>> sample["J"].shape, sample["xi"].shape
    ((50, 50), (3, 50))
    """
    seed, sample, size = seed_of(rng), whole_number(sample, "`sample`", minimum=0), whole_number(N, "`N`")
    if isinstance(model, Hamiltonian):
        pieces = disorder_of([model.expr])
        values = read_values([model.expr], {}, size, keywords, params, needed=pieces)
        check_drawable(pieces, values, cure=FOR_STATICS, copies=3, states=0)
        return {s.name: Ensemble(s, k, values, seed).samples(sample, sample + 1)[0] for k, s in enumerate(pieces)}
    if not isinstance(model, MotionModel):
        raise misplaced(model, "`rk.draw_disorder`", "a model")
    start = [] if initial is None else list(read_start(model, initial)[0].values())
    check_names(*model.written, *start)
    check_fit_for_motion(*start)
    symbols = disorder_of(model.written, start)
    values = read_values([*model.written, *start], {}, size, keywords, params, needed=symbols)
    check_drawable(symbols, values, states=0)
    arrays = draw(symbols, {}, values, seed, sample, tridiagonal=False)
    return {symbol.name: array for symbol, array in arrays.items()}
