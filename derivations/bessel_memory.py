"""A transverse force is a memory kernel.

With dσ/dt = (1 + A)(F − gσ), the clock G = ∫g dt makes the motion linear. Summing the whole hierarchy then gives

    m(t) = m(0) K(G(t)) − ∫ K′(G(t) − G(s)) f(s) ds,      K(G) = exp(−G) J₁(2aG)/(aG),

where f^μ = φ(m^(μ−1)) is the drive. No matrix is left: A acts on the overlaps only as this memory.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp
from scipy.integrate import simpson

import replicatk as rk
from replicatk import t

a = sp.Symbol("a", positive=True)
sigma, xi = rk.Vector("sigma"), rk.Patterns("xi", count=10)
A = rk.RandomMatrix("A", "antisymmetric", scale=a)
m, mu, g = rk.overlap("m", xi, sigma), xi.index("mu"), rk.Multiplier("g", sigma)
initial = {sigma: rk.normalize(xi[0])}
K = sp.exp(-t) * sp.besselj(1, 2 * a * t) / (a * t)
w = K + 2 * sp.exp(-t) * sp.besselj(2, 2 * a * t) / t  # −K′

# 1. K is the free decay that the hierarchy gives at g = 1, order by order.
series = rk.hierarchy(rk.Dynamics({sigma: -sigma - A @ sigma})).short_time(10, initial)[m[0]]
bessel = sum((-(a**2) * t**2) ** k / (sp.factorial(k) * sp.factorial(k + 1)) for k in range(6))
assert sp.expand(series - sp.series(sp.exp(-t) * bessel, t, 0, 11).removeO()) == 0
print(f"The hierarchy's free decay is K up to t**10:\n{series + sp.Order(t**5)}\n")

# 2. At g = 1 the clock is the time. A model with this kernel and no matrix then has the same overlaps.
drive = rk.Sum(xi[mu + 1] * sp.tanh(4 * m[mu]), mu)
times = np.linspace(0.05, 12, 240)
leaky = rk.evolve(rk.Dynamics({sigma: (rk.Identity + A) @ (drive - sigma)}), t=times, initial=initial, a=2)
# Differentiating the formula gives dm/dt = −m(0) w + f + w′ ∗ f, because w(0) = 1.
slope = sp.exp(-t) * (a * (sp.besselj(1, 2 * a * t) - sp.besselj(3, 2 * a * t)) * 2 / t) - w
slope -= 2 * sp.exp(-t) * sp.besselj(2, 2 * a * t) * (1 / t + 1 / t**2)
remembered = rk.Sum(xi[mu + 1] * rk.delayed(sp.tanh(4 * m[mu]), slope), mu)
# The kernel w acts on the start as on a pulse, which is w(t) = 1 + w′ ∗ 1.
memory = rk.Dynamics({sigma: drive + remembered - xi[0] * (1 + rk.delayed(1, slope))})
first = rk.compare(leaky, rk.evolve(memory, t=times, initial=initial, a=2))
print(f"Constant g: the model with the kernel and the Lanczos closure of the matrix differ by {first.max_error:.0e}.")

# 3. On the sphere, g follows the state. The formula is checked by quadrature along the theory's trajectory.
force, clock = rk.Sum(xi[mu + 1] * m[mu] ** 3, mu) - g * sigma, rk.Hidden("G")
run = {"t": np.linspace(0, 20, 2001), "initial": initial, "a": 2}
theory = rk.evolve(rk.Dynamics({sigma: force + A @ force, clock: g}), **run)
G, overlaps, s = theory["G"].values, theory["m"].values, run["t"]
decay, weight = (sp.lambdify(t, x.subs(a, 2)) for x in (K, w))
rows = np.arange(20, len(s), 20)
summed = []
for row in rows:
    integrand = weight(np.maximum(G[row] - G[: row + 1], 1e-30))[:, None] * np.roll(overlaps[: row + 1], 1, axis=1) ** 3
    summed.append(overlaps[0] * decay(G[row]) + simpson(integrand, x=s[: row + 1], axis=0))
second = np.abs(summed - overlaps[rows]).max()
print(f"On the sphere: the formula and the Lanczos closure differ by {second:.0e}.")
assert max(first.max_error, second) < 1e-6

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.2), width_ratios=(1, 2.2), layout="constrained")
lags = np.linspace(1e-6, 4, 400)
for value in (1e-6, 1, 2):
    left.plot(lags, sp.lambdify(t, w.subs(a, value))(lags), label=f"a = {value:.0f}")
left.set(xlabel="$G$", ylabel="$-K'(G)$")
left.legend(frameon=False)
right.plot(s, overlaps, linewidth=1.2, label=[f"$m_{k}$" for k in range(10)])
right.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.3)
right.set_prop_cycle(None)
right.plot(s[rows], summed, "o", markersize=3, markerfacecolor="white")
right.set(xlabel="$t$", ylabel="$m$")
right.set_title("a = 2: the hierarchy (lines) and the memory integral (circles)", loc="left", fontsize="medium")

path = Path(__file__).parent / "figures" / "bessel_memory.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
