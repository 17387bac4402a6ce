"""`rk.generate`: the right-hand side of a model or a closed system, as code that the user can call and read."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from replicatk.codegen.kernel import Flow, Kernel, cut, kernel_for
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.hidden import Neuron, as_neuron
from replicatk.language.nodes import Component, Inner
from replicatk.language.symbols import N
from replicatk.language.vectors import VectorExpr
from replicatk.semantics.arrays import inferred_size, supplied_disorder, symbol_of
from replicatk.semantics.run import disorder_of, read_values
from replicatk.semantics.system import Closed


@dataclass(frozen=True)
class Generated:
    """`code(t, y, disorder=..., **parameters)` is dy/dt. `y` holds the `variables` one after another."""

    closed: Closed
    backend: str
    dtype: str

    @property
    def _kernel(self) -> Kernel:
        system = self.closed.system
        loop = (
            ("map" if not system.rates else system.update)
            if system.update
            else "heun"
            if system.temperatures
            else "euler"
        )
        return kernel_for(system, (), self.backend, self.dtype, loop)

    @property
    def source(self) -> str:
        return self._kernel.source

    @property
    def variables(self) -> list[Any]:
        """What `y` holds. A quantity with a free index takes one entry, or one vector, for each pattern."""
        if hasattr(self.closed, "variables"):
            return list(self.closed.variables)
        scaled = (v / N if isinstance(v, Inner) else v for v in self._kernel.program.variables)
        return [VectorExpr(v) if isinstance(v, Component) else v for v in scaled]

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the source as a module that does not import replicatk."""
        Path(path).write_text(self.source, encoding="utf-8")
        return Path(path)

    def bind(self, *, disorder: Any = None, N: Any = None, params: Any = None, **keywords: Any) -> Callable[..., Any]:
        """`f(t, y)` with the disorder and the parameters fixed, as SciPy's solvers take it."""
        return _Rates(self, disorder, N, keywords, params)

    def __call__(self, t: float, y: Any, /, **arguments: Any) -> Any:
        if isinstance(y, Mapping):
            return self._by_state(t, y, arguments)
        if all(isinstance(variable, VectorExpr) for variable in self.variables) and self.closed.sites is None:
            arguments.setdefault("N", np.prod(np.shape(y)) // len(self.variables))
        return self.bind(**arguments)(t, y)

    def _by_state(self, t: float, states: Mapping[Any, Any], arguments: dict[str, Any]) -> dict[Any, Any]:
        symbols = [symbol_of(variable, ()) for variable in self.variables]
        keys = {symbol_of(as_neuron(key) or key, symbols): key for key in states}
        if set(keys) != set(symbols) or None in symbols:
            raise InvalidInput(f"give the state as one flat array, or as a dict with the keys {self.variables}.")
        xp = self._kernel.backend.xp
        given = [xp.asarray(states[keys[symbol]]) for symbol in symbols]
        if not isinstance(self.variables[0], Neuron) and self.closed.sites is None:
            arguments.setdefault("N", given[0].size)
        rates = self(t, xp.concatenate([part.ravel() for part in given]), **arguments)
        parts = cut(rates, [part.shape for part in given])
        return {keys[symbol]: part for symbol, part in zip(symbols, parts, strict=True)}


class _Rates:
    def __init__(self, code: Generated, disorder: Any, size: Any, keywords: dict[str, Any], params: Any) -> None:
        self._arguments = (code, disorder, size, keywords, params)
        closed, inputs = code.closed, code._kernel.program.inputs
        for memory in closed.system.memories:
            raise UnsupportedModel(
                f"the rates depend on the past through `{closed.system.recalled(memory.variable)}`, so they are no "
                "function of (t, y). Use rk.simulate() or rk.evolve()."
            )
        arrays = supplied_disorder(disorder, disorder_of(closed.written))
        needed = [*closed.system.expressions, *code._kernel.program.inputs]
        values = read_values(closed.written, arrays, size, keywords, params, needed)
        arrays |= closed.own_arrays(values)
        if missing := [f"`{symbol}`" for symbol in inputs if symbol not in arrays]:
            raise InvalidInput(f"no array for {', '.join(missing)}. Pass `disorder=`; rk.draw_disorder() makes one.")
        if closed.sites is not None:
            values[N] = 1
        elif not closed.system.rates:  # scalars alone, which may be averages over sites of their own
            values[N] = inferred_size(arrays) or values.get(N, 1)
        elif N not in values:
            raise InvalidInput("these equations need the system size. Pass `N=`.")
        self._flow = Flow(code._kernel, values, arrays, closed.sites)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rates, self._arguments

    def __call__(self, t: float, y: Any) -> Any:
        flow = self._flow
        y = flow.xp.asarray(y)
        if y.dtype.kind not in "biuf":
            raise InvalidInput(f"the state must hold real numbers, not {y.dtype}.")
        y = flow.xp.array(y, dtype=flow.dtype, order="C")
        if y.shape != (flow.size,):
            raise InvalidInput(f"the state has the shape {y.shape}, but must be flat with {flow.size} entries.")
        with np.errstate(all="ignore"):
            return flow.rates(t, y, flow.collect(t, y))


def generate(model: Closed, backend: str = "numba", dtype: Any = "float64") -> Generated:
    """Code for the rates of a `Dynamics`, the field of a `SpinDynamics`, or a closed system of derived equations."""
    if not hasattr(model, "system"):
        raise InvalidInput(f"`rk.generate` takes a `Dynamics` or a closed system, not a {type(model).__name__}.")
    if dtype not in ("float64", "float32", np.float64, np.float32, float):
        raise InvalidInput(f"`dtype` must be 'float64' or 'float32', not {dtype!r}.")
    code = Generated(model, backend, np.dtype(dtype).name)
    _ = code.source  # what cannot be generated is refused now
    return code
