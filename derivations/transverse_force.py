"""Du, Behera, Rao and Vaikuntanathan, "Sequential pattern retrieval": appendices A to D, and Fig. 2b-c.

Every equation below is derived from the one equation of motion.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

a, u = sp.symbols("a u", nonnegative=True)
sigma = rk.Vector("sigma")
xi = rk.Patterns("xi", count=10)
A = rk.RandomMatrix("A", symmetry="antisymmetric", scale=a)
m, mu, nu = rk.overlap("m", xi, sigma), xi.index("mu"), xi.index("nu")
initial = {sigma: rk.normalize(xi[0])}


def force(phi, U):
    """Eqs. 8 and 9."""
    return rk.Sum(xi[mu + 1] * phi(m[mu]), mu) - rk.grad(U(sigma @ sigma - rk.N), sigma)


def show(title, *things):
    print(f"\n{title}\n{'-' * len(title)}", *things, sep="\n")


print("Notation: m_(A**k)[mu] is (A**k xi[mu]) . sigma / N, and the patterns are counted from 0.")

general = force(*sp.symbols("phi U", cls=sp.Function))
show("Appendix A: no transverse force (eqs. 12-13)", rk.hierarchy(rk.Dynamics({sigma: general})))

exact = rk.hierarchy(rk.Dynamics({sigma: general + A @ general}))
show("Appendix B: the exact hierarchy (eqs. 14-16)", exact)
show("Appendix C: truncation, here at order 2 (eqs. 17-21)", exact.truncate(2))

products = [xi[mu] @ A**k @ xi[nu] / rk.N for k in range(3)]
averages = (f"<({product})**2> = {rk.average(product**2)}" for product in products)
limits = (f"{product} -> {rk.average(product, planar=True)}" for product in products)
show("Appendix D: disorder averages, exactly in N and for large N (eqs. 22-27)", *averages, *limits)
show("Appendix D: the thermodynamic limit (eqs. 28-31)", exact.truncate(2).thermodynamic_limit())

cubic = force(lambda y: y**3, lambda x: u / 4 * x**2)
model = rk.Dynamics({sigma: cubic + A @ cubic})
short = rk.hierarchy(model).truncate(2).short_time(1, initial)
show("Appendix D: short times, for the cubic force and the quadratic potential (eqs. 32-38)", short.equations)
show("Appendix D: the higher levels eliminated (eqs. 39-41)", short.reduced)
show("The true series at N = oo, with g = u (sigma . sigma - N)", rk.hierarchy(model).short_time(4, initial))
show("A closure that converges at any a", rk.hierarchy(model).lanczos(depth=32))

figure, axes = plt.subplots(2, 2, figsize=(11, 5.2), sharex=True, sharey=True, layout="constrained")
show("Fig. 2b-c: the largest difference between theory and simulation, up to t = 30")
for row, letter, scale in zip(axes, "bc", (0, 2), strict=True):
    run = {"t": np.linspace(0, 30, 301), "initial": initial, "a": scale, "u": 2}
    sample = rk.draw_disorder(model, N=400, rng=0, a=scale)
    one = rk.compare(rk.evolve(model, disorder=sample, **run), rk.simulate(model, disorder=sample, **run))
    many = rk.compare(rk.evolve(model, **run), rk.simulate(model, N=4000, samples=32, rng=0, **run))
    print(f"a = {scale}: {one.max_error:.1e} for one dense sample, {many.max_error:.1e} for N = oo against N = 4000")
    for ax, comparison, name in zip(row, (one, many), ("one dense sample, N = 400", "N = ∞"), strict=True):
        comparison.plot(ax, legend=ax is axes[0, 1])
        ax.set_title(f"({letter}) a = {scale}, {name}", loc="left", fontsize="medium")
        ax.label_outer()

path = Path(__file__).parent / "figures" / "transverse_force.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
