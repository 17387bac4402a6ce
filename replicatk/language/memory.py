"""Memory: the past of a scalar, weighted by a kernel."""

from typing import Any

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.nodes import Leaf, as_uniform
from replicatk.language.symbols import Declared, N, as_scalar, declared, kind_of, t


class Delayed(Leaf):
    """The integral of kernel(t − t′) signal(t′) over 0 < t′ < t. In the kernel, `t` stands for the lag."""

    @property
    def signal(self) -> sp.Expr:
        return self.args[0]

    @property
    def kernel(self) -> sp.Expr:
        return self.args[1]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return self.signal.free_symbols | self.kernel.free_symbols | {t}

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        if variable == t:
            raise ShapeError(f"SymPy cannot differentiate `{self}` by time. Use rk.hierarchy(model).rate().")
        if not isinstance(variable, sp.Symbol):  # the past does not change with the present
            return sp.S.Zero
        return delayed(self.signal.diff(variable), self.kernel) + delayed(self.signal, self.kernel.diff(variable))

    def _sympystr(self, printer: Any) -> str:
        return f"delayed({printer._print(self.signal)}, {printer._print(self.kernel)})"

    def _latex(self, printer: Any) -> str:
        return (
            rf"\left[\left({printer._print(self.kernel)}\right) \ast \left({printer._print(self.signal)}\right)\right]"
        )


def delayed(signal: Any, kernel: Any) -> sp.Expr:
    """∫ kernel(t − t′) signal(t′) dt′ from an empty history. The kernel is an expression in `rk.t`.

    >>> import replicatk as rk
    >>> xi = rk.Patterns("xi", count=10)
    >>> delayed(rk.overlap("m", xi, rk.Vector("sigma"))[0], sp.exp(-t))
    delayed(m[0], exp(-t))
    """
    if kind_of(signal) in ("vector", "family"):
        raise ShapeError(
            f"`rk.delayed` remembers a scalar, but `{signal}` is a {kind_of(signal)}. Delay the overlaps, as in "
            "`rk.delayed(m[mu], w)`. A whole vector is filtered by a second `rk.Vector` with a rate of its own."
        )
    if callable(kernel) and (isinstance(kernel, sp.Lambda) or not isinstance(kernel, sp.Expr)):
        raise ShapeError("the kernel must be an expression in `rk.t`, not a function. Call it: `w(rk.t)`.")
    remembered, weight = as_uniform(signal, "what `rk.delayed` remembers"), as_scalar(kernel, "the kernel")
    if declared(Declared, weight) or weight.has(N, Delayed):
        raise InvalidInput(
            f"the kernel `{weight}` may hold only `rk.t` and parameters. Move the rest into the signal, or outside."
        )
    return sp.S.Zero if remembered == 0 or weight == 0 else Delayed(remembered, weight)
