"""`rk.generate`: the right-hand side of a model or a closed system, as code that the user can call and read."""

import functools
import math
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow, cut
from replicatk.codegen.kernel import Kernel, kernel_for, precision
from replicatk.codegen.schemes.fixed import Stream
from replicatk.codegen.schemes.integration import at_fixed_step
from replicatk.codegen.schemes.launching import finished, finished_together
from replicatk.codegen.statics.script import HasSaddlePoint, Script
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.given import check_bare_numbers
from replicatk.language.hidden import Neuron, as_neuron
from replicatk.language.nodes import Component, Inner
from replicatk.language.symbols import N
from replicatk.language.vectors import NonScalar, VectorExpr
from replicatk.results.disk import place_to_write, replace
from replicatk.runtime.device import require_device_memory
from replicatk.semantics.arguments import GridParams, Numeric, Precision, SuppliedDisorder
from replicatk.semantics.arrays import InputArray, Links, inferred_size, supplied_disorder, symbol_of
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.parameters import GivenParams, GivenValues, Keywords, Values, chosen, listed, positive_number
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import check_not_idle, read_values
from replicatk.semantics.system import Generatable

_SMALLER = "Use a smaller N, fewer parameter values, dtype='float32', or backend='numba'."

# What names a variable in a state that is given as a dict: its object, or its name.
Key = TypeVar("Key", bound=NonScalar | sp.Expr | str)


class _Inputs(NamedTuple):
    """What the code reads for one entry of a batch."""

    values: Values
    arrays: Mapping[sp.Symbol, InputArray]


@dataclass(frozen=True)
class Generated:
    """`code(t, y, disorder=..., **parameters)` is dy/dt. `y` holds the `variables` one after another."""

    closed: Generatable
    backend: str
    dtype: str

    @property
    def _kernel(self) -> Kernel:
        system = self.closed.system
        loop: str | None = "heun" if system.temperatures else "euler"
        if system.update:
            loop = system.update if system.rates else "map"
        if (self.backend, loop) == ("cupy", "glauber"):  # the field runs on a GPU, though the updates do not
            loop = None
        return kernel_for(system, (), self.backend, self.dtype, loop)

    @property
    def source(self) -> str:
        return self._kernel.source

    @property
    def variables(self) -> list[VectorExpr | sp.Expr]:
        """What `y` holds. A quantity with a free index takes one entry, or one vector, for each pattern."""
        if hasattr(self.closed, "variables"):
            return list(self.closed.variables)
        scaled = (v / N if isinstance(v, Inner) else v for v in self._kernel.program.variables)
        return [VectorExpr(v) if isinstance(v, Component) else v for v in scaled]

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the source as a module that does not import replicatk."""
        replace(place_to_write(path), self.source.encode())
        return Path(path).expanduser()

    def bind(
        self,
        *,
        disorder: SuppliedDisorder | None = None,
        N: int | None = None,
        params: GridParams = None,
        **keywords: Numeric,
    ) -> "Rates":
        """`f(t, y)` with the disorder and the parameters fixed, as SciPy's solvers take it.

        Parameters given as lists of one length make a batch, whose `y` and rates have a row for each entry.
        """
        return Rates(self, disorder, N, keywords, params)

    @overload
    def __call__(self, t: float, y: Mapping[Key, ArrayLike], /, **arguments: Any) -> dict[Key, BackendArray]: ...
    @overload
    def __call__(self, t: float, y: ArrayLike, /, **arguments: Any) -> BackendArray: ...

    def __call__(
        self, t: float, y: ArrayLike | Mapping[Key, ArrayLike], /, **arguments: Any
    ) -> BackendArray | dict[Key, BackendArray]:
        """dy/dt, in the form that `y` has. The `arguments` are those of `bind`."""
        if isinstance(y, Mapping):
            return self._by_state(t, y, arguments)
        check_bare_numbers(y, "the state")
        if all(isinstance(variable, VectorExpr) for variable in self.variables) and self.closed.sites is None:
            shape = y.shape if hasattr(y, "shape") else np.shape(y)
            arguments.setdefault("N", math.prod(shape[-1:]) // len(self.variables))
        return self.bind(**arguments)(t, y)

    def _by_state(
        self, t: float, states: Mapping[Key, ArrayLike], arguments: dict[str, Any]
    ) -> dict[Key, BackendArray]:
        symbols = [symbol_of(variable, ()) for variable in self.variables]
        keys = {symbol_of(as_neuron(key) or key, symbols): key for key in states}
        if set(keys) != set(symbols) or None in symbols:
            raise InvalidInput(f"give the state as one flat array, or as a dict with the keys {self.variables}.")
        xp = self._kernel.backend.xp
        check_bare_numbers(list(states.values()), "the state")
        given = [xp.asarray(states[keys[symbol]]) for symbol in symbols]
        if not isinstance(self.variables[0], Neuron) and self.closed.sites is None:
            arguments.setdefault("N", given[0].size)
        rates = self(t, xp.concatenate([part.ravel() for part in given]), **arguments)
        parts = cut(rates, [part.shape for part in given])
        return {keys[symbol]: part for symbol, part in zip(symbols, parts, strict=True)}


class Rates:
    """`f(t, y)`, for one set of parameters or for a batch of them. One `y` has `size` entries."""

    def __init__(
        self,
        code: Generated,
        disorder: SuppliedDisorder | None,
        size: int | None,
        keywords: dict[str, Numeric],
        params: GridParams,
    ) -> None:
        self._arguments = (code, disorder, size, keywords, params)
        self._code, closed = code, code.closed
        for memory in closed.system.memories:
            raise UnsupportedModel(
                f"the rates depend on the past through `{closed.system.recalled(memory.variable)}`, so they are no "
                "function of (t, y). Use rk.simulate() or rk.evolve()."
            )
        arrays = supplied_disorder(disorder, disorder_of(closed.written))
        self._batch, choices = _choices(keywords, params)
        self._samples = [_sample(code, arrays, size, *choice) for choice in choices]
        check_not_idle([values for values, _ in self._samples], closed.written, arrays)
        # Later calls run on the GPU that holds the disorder, whichever is current by then.
        self._device, self._within_memory = code._kernel.backend.device(), code._kernel.backend.within_memory
        with self._within_memory("this system", _SMALLER):
            self._samples = _with_own_arrays(self._samples, code._kernel)
            self._flows = self._bound(code._kernel)
        if self._batch and code.backend == "cupy":  # a GPU takes the whole batch as one flow
            self._flows = [Flow.together(self._flows)]
        self.size = self._flows[0].size
        self._lock = threading.Lock()  # a flow has one buffer for its temporaries

    def __reduce__(self) -> tuple[object, ...]:
        return Rates, self._arguments

    def _bound(self, kernel: Kernel) -> list[Flow]:
        """A flow for each entry of the batch."""
        flows = [Flow(kernel, values, arrays, self._code.closed.sites) for values, arrays in self._samples]
        if len({flow.kind for flow in flows}) > 1:
            raise InvalidInput("the entries of a batch must have the same pattern counts. Bind each count on its own.")
        return flows

    @functools.cached_property
    def _stepping(self) -> list[Flow]:
        code = self._code
        return self._bound(kernel_for(code.closed.system, (), code.backend, code.dtype, "heun", "fixed"))

    def _states(self, state: ArrayLike) -> BackendArray:
        """A copy with a row for each entry of the batch."""
        xp, size = self._flows[0].xp, self.size
        check_bare_numbers(state, "the state")
        y = xp.asarray(state)
        if y.dtype.kind not in "biuf":
            raise InvalidInput(f"the state must hold real numbers, not {y.dtype}.")
        if y.shape not in ((size,), (*self._batch, size)):
            rows = f", or have a row of those for each of {self._batch[0]} parameter values" if self._batch else ""
            raise InvalidInput(f"the state has the shape {y.shape}, but must be flat with {size} entries{rows}.")
        states = xp.empty((*self._batch, size), dtype=self._flows[0].dtype)
        states[...] = y
        return states

    def __call__(self, t: float, y: ArrayLike) -> BackendArray:
        check_bare_numbers(t, "the time")
        with self._lock, self._device, self._within_memory("this call", _SMALLER), np.errstate(all="ignore"):
            states, flows = self._states(y), self._flows
            if flows[0].batch == self._batch:
                return flows[0].rates(t, states)
            return np.stack([flow.rates(t, state) for flow, state in zip(flows, states, strict=True)])

    def advance(self, y: ArrayLike, *, t: float, dt: float) -> BackendArray:
        """The state at `t` from `y` at time 0, by Heun's method with the fixed step `dt` and no error control."""
        if self._code.closed.system.temperatures or self._code.closed.system.update:
            raise UnsupportedModel("`advance` is for rates without noise or discrete updates. Use rk.simulate().")
        end, step = positive_number(t, "`t`"), positive_number(dt, "`dt`")
        with self._lock, self._device, self._within_memory("this run", _SMALLER):
            return self._advanced(self._states(y), end, step)

    def _advanced(self, states: BackendArray, end: float, step: float) -> BackendArray:
        pairs = zip(self._stepping, states.reshape(-1, self.size), strict=True)
        tasks = [at_fixed_step(flow, state, np.array([end]), Stream(), step) for flow, state in pairs]
        done = finished_together(tasks, None) if self._code.backend == "cupy" else [finished(x, None) for x in tasks]
        for trajectory in done:
            if trajectory.failure:
                raise trajectory.failure
        return self._flows[0].xp.stack([trajectory.final for trajectory in done]).reshape(states.shape)


def _with_own_arrays(samples: list[_Inputs], kernel: Kernel) -> list[_Inputs]:
    """The arrays that the code reads, on its backend. All entries of a batch and all kernels share that one copy."""
    read = (array for _, arrays in samples for symbol, array in arrays.items() if symbol in kernel.program.inputs)
    unique = {id(array): array for array in read if isinstance(array, np.ndarray)}
    if kernel.backend.name == "cupy":
        needed = kernel.dtype.itemsize * sum(array.size for array in unique.values())
        require_device_memory(needed, "the disorder", _SMALLER)
    copies = {key: kernel.backend.xp.asarray(array, dtype=kernel.dtype) for key, array in unique.items()}
    return [_Inputs(values, {s: copies.get(id(x), x) for s, x in arrays.items()}) for values, arrays in samples]


def _choices(keywords: Keywords, params: GivenParams) -> tuple[tuple[int, ...], list[GivenValues]]:
    """The shape of the batch, and the keywords and `params` of each entry."""
    lists = listed(keywords, params)
    if len(lengths := set(map(len, lists.values()))) > 1:
        raise InvalidInput(f"the parameters of a batch have the lengths {sorted(lengths)}. Give them one length.")
    entries = ([(key, values[k]) for key, values in lists.items()] for k in range(max(lengths, default=1)))
    return tuple(lengths), [chosen(keywords, params, entry) for entry in entries]


def _sample(
    code: Generated, given: dict[sp.Symbol, np.ndarray], size: int | None, keywords: Keywords, params: GivenParams
) -> _Inputs:
    """The values and the arrays that the code needs."""
    closed, program = code.closed, code._kernel.program
    inputs = [symbol for symbol in program.inputs if symbol not in program.tables]
    values = read_values(closed.written, given, size, keywords, params, [*closed.system.expressions, *inputs])
    arrays = {**given, **closed.own_arrays(values)}
    if missing := [f"`{symbol}`" for symbol in inputs if symbol not in arrays]:
        raise InvalidInput(f"no array for {', '.join(missing)}. Pass `disorder=`; rk.draw_disorder() makes one.")
    if closed.sites is not None or program.is_free_of_size:
        values[N] = values.get(N, 1) if closed.sites is None else 1
    elif not closed.system.rates:  # scalars alone, which may be averages over sites of their own
        values[N] = inferred_size({s: x for s, x in arrays.items() if not isinstance(x, Links)}) or values.get(N, 1)
    elif N not in values:
        raise InvalidInput(
            "these equations depend on the system size, so pass `N=`. `.thermodynamic_limit()` keeps a coefficient "
            "that grows with N, and `.lanczos(depth)` takes its limit."
        )
    return _Inputs(values, arrays)


@overload
def generate(model: Generatable, backend: str = ..., dtype: Precision = ...) -> Generated: ...
@overload
def generate(model: HasSaddlePoint, backend: str = ..., dtype: Precision = ...) -> Script: ...
def generate(
    model: Generatable | HasSaddlePoint, backend: str | None = None, dtype: Precision = "float64"
) -> Generated | Script:
    """Generate code for the right-hand side of a motion, or a script that solves the equations of an ansatz.

    Parameters
    ----------
    model : Dynamics, SpinDynamics, closed system or ansatz
        For a `Dynamics` the code gives the rates without the noise, and for a `SpinDynamics` the field. A closed system
        comes from `rk.hierarchy`, and an ansatz from `rk.replicate`.
    backend : {"numba", "numpy", "cupy"}, optional
        Where the code of a motion runs: compiled on the CPU, which is the default, as plain NumPy, or on a GPU. The
        script of an ansatz needs only NumPy and SciPy.
    dtype : {"float64", "float32"}
        The precision of all the arithmetic of a motion.

    Returns
    -------
    Generated or Script
        `.source` is the text, and `.export(path)` writes that as a module. For a motion it is also a function
        `code(t, y, disorder=..., **parameters)`, and `.bind(...)` fixes all but `t` and `y`.

    Examples
    --------
    >>> import replicatk as rk
    >>> x = rk.Vector("x")
    >>> code = rk.generate(rk.Dynamics({x: x - x.map(lambda a: a**3)}), backend="numpy")
    >>> code(0.0, [0.5, 2.0]).tolist()
    [0.375, -6.0]
    >>> rk.generate(rk.replicate(rk.models.hopfield()).ansatz()).variables
    [m[0], q, r]
    """
    if isinstance(model, HasSaddlePoint):
        if backend not in (None, "numpy") or precision(dtype) != "float64":
            raise InvalidInput("the script of an ansatz is for NumPy, in doubles. Leave out `backend` and `dtype`.")
        return Script(model)
    if not hasattr(model, "system"):
        raise misplaced(model, "`rk.generate`", "an `rk.Dynamics`, an `rk.SpinDynamics`, a closed system or an ansatz")
    code = Generated(model, "numba" if backend is None else backend, precision(dtype))
    _ = code.source  # what cannot be generated is refused now
    return code
