"""The samples on which `rk.minimize` and `rk.amp` work, and the dataset that they return."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.codegen.statics.on_arrays import Arrays
from replicatk.errors import InvalidInput
from replicatk.language.symbols import Disorder, N
from replicatk.results.provenance import seed_attribute, with_versions
from replicatk.runtime.workers import blas_threads, cores, workers
from replicatk.semantics.arguments import Params
from replicatk.semantics.parameters import Values, whole_number
from replicatk.semantics.seeds import seed_of
from replicatk.simulation.disorder import FOR_STATICS, Ensemble, check_drawable

# Enough for an error bar that is itself good to a fifth.
_DEFAULT_SAMPLES = 16
# The starts draw from a stream that no piece of disorder has.
_STARTS = 2**31
VECTOR_AXES = ("vector", "vector2")
# A name with its axes and its numbers.
Variable: TypeAlias = tuple[str, tuple[tuple[str, ...], ArrayLike]]
Outcome = TypeVar("Outcome")


class Draws:
    """Each sample has the `supplied` arrays, and its own draw of the other `pieces` of disorder."""

    def __init__(
        self,
        pieces: Sequence[Disorder],
        supplied: Arrays,
        values: Values,
        samples: int | None,
        rng: int | np.random.Generator | None,
        threads: int | None,
    ) -> None:
        if N not in values:
            raise InvalidInput("the system size is missing. Pass `N=`, or use rk.solve() for N = ∞.")
        drawn = [symbol for symbol in pieces if symbol not in supplied]
        self.supplied, self.values, self.size, self.is_random = supplied, values, int(values[N]), bool(drawn)
        if samples is None:
            samples = _DEFAULT_SAMPLES if drawn else 1
        self.count = whole_number(samples, "`samples`")
        self._threads = min(self.count, cores() if threads is None else whole_number(threads, "`threads`"))
        check_drawable(drawn, values, cure=FOR_STATICS, copies=2 * self._threads)
        self._seed = seed_of(rng)
        self._ensembles = {symbol: Ensemble(symbol, pieces.index(symbol), values, self._seed) for symbol in drawn}

    def each(
        self, task: Callable[[Arrays, np.random.Generator], Outcome], title: str, progress: bool | None
    ) -> list[Outcome]:
        """The task gets the disorder of a sample, and a generator for its start."""

        def one_sample(k: int) -> Outcome:
            drawn = {symbol: ensemble.samples(k, k + 1)[0] for symbol, ensemble in self._ensembles.items()}
            generator = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(_STARTS, k)))
            return task({**self.supplied, **drawn}, generator)

        if self.count == 1:  # it has all the threads of BLAS
            return [one_sample(0)]
        # They have one each, so that the number of threads changes no result.
        with blas_threads(1), workers(self._threads, progress) as pool:
            return list(pool.map(one_sample, range(self.count), title))

    def attributes(self, method: str, temperature: float) -> dict[str, object]:
        named = {symbol.name: value for symbol, value in self.values.items() if symbol != N}
        return with_versions(dict(sorted(named.items())) | {"T": temperature, "n": 0.0}) | {
            "supplied": ", ".join(symbol.name for symbol in self.supplied),
            "N": self.size,
            "seed": seed_attribute(self._seed),
            "method": method,
            "samples": self.count,
        }


def without(
    names: Sequence[str], keywords: Mapping[str, float], params: Params
) -> tuple[dict[str, float], dict[str, float], Params]:
    """The values of these parameters, and then the keywords and the `params` that remain."""
    taken = {name: keywords[name] for name in names if name in keywords}
    if isinstance(params, Mapping):
        for name in (str(key) for key in params if str(key) in taken):
            raise InvalidInput(f"the parameter `{name}` was given twice. Pass it once.")
        taken |= {str(key): value for key, value in params.items() if str(key) in names}
        params = {key: value for key, value in params.items() if str(key) not in names}
    return taken, {name: value for name, value in keywords.items() if name not in names}, params


def by_site(name: str, size: sp.Expr, vectors: Sequence[np.ndarray], others: Sequence[Variable]) -> Variable:
    """One vector of each sample."""
    name = f"{name}_spins" if name in dict(others) else name
    return name, (("sample", "site" if size == N else f"site_{name}"), np.array(vectors))


def dataset_of(variables: Sequence[Variable], vectors: Sequence[str], attributes: Mapping[str, object]) -> xr.Dataset:
    """Iterations are counted from 1, and samples and patterns from 0. `vectors` has the names along the VECTOR_AXES."""
    lengths = {
        axis: length for _, (axes, array) in variables for axis, length in zip(axes, np.shape(array), strict=True)
    }
    names = [*lengths, *(name for name, _ in variables)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"results use the name `{repeated[0]}` for a quantity of their own. Rename yours.")
    counted = {axis: length for axis, length in lengths.items() if not axis.startswith("site")}
    coordinates = {
        axis: list(vectors) if axis in VECTOR_AXES else np.arange(length) + int(axis == "iteration")
        for axis, length in counted.items()
    }
    return xr.Dataset(dict(variables), coordinates, attributes)
