"""Du, Behera, Rao and Vaikuntanathan, "Sequential pattern retrieval", section 4.

The paper expects other antisymmetric matrices and other regularisations to speed up cycling too. Most do. A matrix of
low rank does nothing, and a strong A³ slows it down. Each matrix here has Tr AᵀA/N = a², except that of rank 2, whose
eigenvalues are ±2ia. A missing point does not cycle within the run.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

sigma, xi = rk.Vector("sigma"), rk.Patterns("xi", count=10)
a = sp.Symbol("a", nonnegative=True)
A, J, K = rk.RandomMatrix("A", "antisymmetric"), rk.RandomMatrix("J", "symmetric"), rk.RandomMatrix("K", "symmetric")
m, mu, rho = rk.overlap("m", xi, sigma), xi.index("mu"), sigma @ sigma / rk.N
size, scales, rng = 400, [0, 0.5, 1, 1.5, 2, 3, 4], np.random.default_rng(0)
# Orthogonal patterns have no crosstalk, so one small sample is close to N = ∞.
patterns = np.linalg.qr(rng.normal(size=(size, 10)))[0].T * np.sqrt(size)
sphere = rk.Multiplier("g", sigma) * sigma


def times(matrix=A, confinement=sphere, upper=None):
    """The time per pattern at each scale. `upper` minus its transpose takes the place of A."""
    force = rk.Sum(xi[mu + 1] * m[mu] ** 3, mu) - confinement
    model = rk.Dynamics({sigma: force + a * matrix @ force})
    disorder = {xi: patterns} | ({} if upper is None else {A: upper - upper.T})
    run = {"t": np.linspace(0, 90, 901), "initial": {sigma: xi[0]}, "disorder": disorder, "rng": 0}
    return np.array([rk.cycle(rk.simulate(model, a=scale, **run)).time_per_pattern for scale in scales])


gaussian = times()
matrices = {
    "Gaussian": gaussian,
    "A³": times(A**3 / sp.sqrt(5)),
    "commutator JK − KJ": times((J @ K - K @ J) / sp.sqrt(2)),
    "neighbours on a ring": times(upper=np.roll(np.eye(size), 1, axis=1) / np.sqrt(2)),
    "pairs of sites": times(upper=np.kron(np.eye(size // 2), [[0, 1], [0, 0]])),
    "rank 2": times(upper=2 * np.outer(*rng.normal(size=(2, size))) / size),
}
regularisations = {
    "the sphere": gaussian,
    "N (ρ − 1)²/4": times(confinement=rk.grad(rk.N * (rho - 1) ** 2 / 4, sigma)),
    "N ρ³/24": times(confinement=rk.grad(rk.N * rho**3 / 24, sigma)),
    "Σ σ⁶/240": times(confinement=rk.grad(sigma.map(lambda x: x**6).sum() / 240, sigma)),
}

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
panels = {"Matrices, on the sphere": matrices, "Regularisations, with ρ = σ·σ/N": regularisations}
for ax, (title, curves) in zip(axes, panels.items(), strict=True):
    print(f"\n{title}: the time per pattern at a = {scales}")
    for label, found in curves.items():
        print(f"{label:>22}", found.round(2))
        ax.plot(scales, found, ".-", label=label)
    ax.set(title=title, xlabel="$a$", ylim=(0, 3.3))
    ax.legend(frameon=False, fontsize="small", loc="lower left", ncols=2)
axes[0].set_ylabel(f"time per pattern, N = {size}")

path = Path(__file__).parent / "figures" / "other_forces.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
