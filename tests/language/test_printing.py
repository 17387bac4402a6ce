import pytest
import sympy as sp
from matplotlib.mathtext import MathTextParser

import replicatk as rk
from replicatk.verify.strategies.random_dynamics import Ingredients
from tests import du

w = Ingredients(count=5)


@pytest.mark.parametrize(
    "expr",
    [
        rk.Sum(w.A @ w.xi[w.mu + 1] * w.m[w.mu] ** 3, w.mu) - (w.sigma @ w.sigma) ** 2 * w.sigma,
        rk.Sum(w.xi[w.nu] @ w.A @ w.J @ w.xi[w.mu] * w.m[w.mu], w.mu),
        (w.A @ w.J - 2 * rk.Identity) ** 2,
    ],
)
def test_printed_text_reads_back_as_the_same_expression(expr):
    names = {**vars(w), "rho": w.xi.index("rho"), "Sum": rk.Sum, "Identity": rk.Identity}
    assert eval(str(expr), names) == expr


def typeset(latex):
    """Raises if the LaTeX is malformed. Matplotlib's parser knows no environments, so it gets one line at a time."""
    for line in latex.replace(r"\begin{aligned}", "").replace(r"\end{aligned}", "").split(r"\\ "):
        MathTextParser("path").parse(f"${line.replace('&=', '=')}$")
    return latex


def test_every_symbolic_object_has_latex():
    phi, U = sp.symbols("phi U", cls=sp.Function)
    general = du.with_force(rk.Sum(du.xi[du.mu + 1] * phi(du.m[du.mu]), du.mu) - rk.grad(U(du.excess), du.sigma))
    exact = rk.hierarchy(du.model)
    short = exact.truncate(2).short_time(1, du.initial)
    for thing in (
        du.xi,
        du.m,
        du.A**2,
        du.cycling,
        general,
        rk.hierarchy(general),
        exact.thermodynamic_limit(),
        exact.lanczos(4),
        short,
        short.reduced,
    ):
        assert typeset(sp.latex(thing)) in thing._repr_latex_()


@pytest.mark.parametrize("name", ["a}b", "50%", "$x$", r"\input{file}", "a\nb", "x^^y", "a_b_"])
def test_names_stay_text_in_latex(name):
    v = rk.Vector(name)
    latex = typeset(sp.latex(rk.Dynamics({v: sp.Symbol(name) * v})).replace(r"\$", ""))
    assert name not in latex
