"""Double descent in ridge regression: without a penalty the test error diverges where the examples can just be fitted.

The penalty λ = Δ, the variance of the noise, is that of Bayes, and removes the peak.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

N, (alpha, lam, Delta) = rk.N, sp.symbols("alpha lambda Delta", positive=True)
w, teacher = rk.Vector("w"), rk.RandomVector("t", frozen=True)
xi = rk.Patterns("xi", alpha * N, condensed=0)
mu, eps = xi.index("mu"), rk.Labels("eps", xi)
loss = rk.Sum((xi[mu] @ (teacher - w) / sp.sqrt(N) + sp.sqrt(Delta) * eps[mu]) ** 2, mu)
H = rk.Hamiltonian(loss / 2 + lam * (w @ w) / 2)
H.explain()
print(f"\n{rk.replicate(H).ansatz(steps=0)}\n")

observe = {"test error": (w - teacher) @ (w - teacher) / N + Delta, "training error": loss / (alpha * N)}
alphas, simulated = np.linspace(0.05, 3, 296), [0.2, 0.4, 0.6, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 2.5, 2.9]

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for number, penalty in enumerate((0.001, 0.02, 0.25)):
    point = {"T": 0, "params": {lam: penalty, Delta: 0.25}, "observe": observe}
    theory = rk.solve(H, along={alpha: alphas}, **point)
    comparison = rk.compare(theory, [rk.minimize(H, N=200, rng=k, alpha=x, **point) for k, x in enumerate(simulated)])
    for ax, name in zip(axes, observe, strict=True):
        comparison.plot(ax, names=name, color=f"C{number}", label=rf"$\lambda = {penalty}$", legend=ax is axes[0])
    at_one = theory["test error"].sel(alpha=1, method="nearest")
    misses = abs(comparison.difference["test error"] / comparison.error["test error"])
    print(f"lambda = {penalty}: test error {at_one:.4f} at alpha = 1. N = 200 is within {misses.max():.1f} errors.")
axes[0].set(xlim=(0, 3), ylim=(0, 5))
axes[1].set(xlim=(0, 3))

path = Path(__file__).parent / "figures" / "double_descent.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
