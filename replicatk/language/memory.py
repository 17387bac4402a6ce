"""Memory: the past of a scalar, weighted by a kernel."""

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.nodes import Leaf, as_uniform
from replicatk.language.symbols import Declared, N, as_scalar, declared, kind_of, t


class Lag(Declared):
    """The time that has passed since a signal. It is bound by its integral, and printed as `t`."""


_LAG = Lag("t")


class Delayed(Leaf):
    """The integral of kernel(t − t′) signal(t′) over 0 < t′ < t.

    The kernel is held as a function of a bound lag, so a substitution for the time leaves it alone. Every substitution
    rebuilds the node, so the checks here hold for its result too.
    """

    def __new__(cls, signal: sp.Expr, weight: sp.Expr) -> sp.Expr:
        if set(declared(Declared, weight)) - {_LAG} or weight.has(N, t, Delayed):
            raise InvalidInput(
                f"the kernel `{weight}` may hold only `rk.t` and parameters, and a parameter in it cannot be replaced "
                "by anything that moves. Move the rest into the signal, or outside."
            )
        if weight.has(sp.nan, sp.zoo):
            raise InvalidInput(
                f"the kernel `{weight}` divides by 0. Leave its parameters as symbols and pass their values to the "
                "run, which takes the limit where two time constants are equal."
            )
        signal = as_uniform(signal, "what `rk.delayed` remembers")
        return sp.S.Zero if signal == 0 or weight == 0 else sp.Expr.__new__(cls, signal, weight)

    @property
    def signal(self) -> sp.Expr:
        return self.args[0]

    @property
    def kernel(self) -> sp.Expr:
        """As the user wrote it, with `t` for the lag."""
        return self.args[1].xreplace({_LAG: t})

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return self.signal.free_symbols | self.kernel.free_symbols | {t}

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr | None:
        # To name the whole kernel, or an undefined w(t), is to replace a function and not the time.
        if old != t and old.has(t) and (old == self.kernel or isinstance(old, AppliedUndef)):
            return delayed(self.signal.subs(old, new), self.kernel.subs(old, new))
        return super()._eval_subs(old, new)

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        if variable == t:
            raise ShapeError(f"SymPy cannot differentiate `{self}` by time. Use rk.hierarchy(model).rate().")
        if not isinstance(variable, sp.Symbol):  # the past does not change with the present
            return sp.S.Zero
        return delayed(self.signal.diff(variable), self.kernel) + delayed(self.signal, self.kernel.diff(variable))

    def _sympystr(self, printer: Printer) -> str:
        return f"delayed({printer._print(self.signal)}, {printer._print(self.kernel)})"

    def _latex(self, printer: Printer) -> str:
        return (
            rf"\left[\left({printer._print(self.kernel)}\right) \ast \left({printer._print(self.signal)}\right)\right]"
        )


def delayed(signal: sp.Expr | float, kernel: sp.Expr | float) -> sp.Expr:
    """The memory ∫₀ᵗ kernel(t − t′) signal(t′) dt′ of a scalar, which starts from an empty history.

    Parameters
    ----------
    signal : sympy.Expr
        Any scalar of the model, such as an overlap.
    kernel : sympy.Expr
        An expression in parameters and in `rk.t`, which here stands for the lag. `DiracDelta(rk.t - tau)` gives a pure
        delay.

    Returns
    -------
    sympy.Expr
        A scalar for use in a rate, in a field or in `observe=`.

    Examples
    --------
    >>> import replicatk as rk
    >>> xi = rk.Patterns("xi", count=10)
    >>> rk.delayed(rk.overlap("m", xi, rk.Vector("sigma"))[0], sp.exp(-t))
    delayed(m[0], exp(-t))
    """
    if kind_of(signal) in ("vector", "family"):
        raise ShapeError(
            f"`rk.delayed` remembers a scalar, but `{signal}` is a {kind_of(signal)}. Delay the overlaps, as in "
            "`rk.delayed(m[mu], w)`. A whole vector is filtered by a second `rk.Vector` with a rate of its own."
        )
    if callable(kernel) and (isinstance(kernel, sp.Lambda) or not isinstance(kernel, sp.Expr)):
        raise ShapeError("the kernel must be an expression in `rk.t`, not a function. Call it: `w(rk.t)`.")
    return Delayed(signal, as_scalar(kernel, "the kernel").xreplace({t: _LAG}))
