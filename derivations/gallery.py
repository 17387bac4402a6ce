"""The README's gallery: four models, each written in a few lines and solved from its derived theory.

The figure goes to derivations/figures/, and docs/gallery.png is a copy of it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

figure, ((recall, phases), (learning, aging)) = plt.subplots(2, 2, figsize=(9, 5.8), layout="constrained")

# Five patterns are recalled in turn, under a transverse force.
sequence = rk.models.transverse_force(count=5)
run = {"t": np.linspace(0, 12, 121), "initial": sequence.initial, "a": 2, "u": 2}
simulated = rk.simulate(sequence.model, N=4000, samples=8, rng=0, **run)
rk.compare(rk.evolve(sequence.model, **run), simulated, names=["m"]).plot(recall, legend=False)
recall.set(title="Sequence recall", ylabel="overlaps")

# The phases of the Hopfield model under replica symmetry.
hopfield = rk.replicate(rk.models.hopfield()).ansatz(steps=0)
kinds, temperatures = ["spinodal", "first_order", "continuous"], np.linspace(0.02, 1.5, 24)
diagram = rk.phase_diagram(hopfield, kinds, vary="alpha", between=(0, 0.16), along={"T": temperatures})
regions = {
    "paramagnet": (0.03, 1.38),
    "spin glass": (0.06, 0.95),
    "metastable": (0.08, 0.17),
    "retrieval": (0.02, 0.25),
}
diagram.plot(phases, regions=regions).set(title="Phases of the Hopfield model")
phases.legend(frameon=False, fontsize="small", loc="center right")

# Ridge regression on noisy labels. With a weak penalty the error peaks where the student can just fit all examples.
alpha, lam = sp.symbols("alpha lam", positive=True)
w, teacher = rk.Vector("w"), rk.RandomVector("teacher", frozen=True)
examples = rk.Patterns("examples", alpha * rk.N, condensed=0)
mu, noise = examples.index("mu"), rk.Labels("noise", examples)
residual = examples[mu] @ (teacher - w) / sp.sqrt(rk.N) + noise[mu] / 2
ridge = rk.Hamiltonian(rk.Sum(residual**2, mu) / 2 + lam * (w @ w) / 2)
observe = {"error": (w - teacher) @ (w - teacher) / rk.N}
for penalty in 0.01, 0.25:
    curve = rk.solve(ridge, T=0, lam=penalty, along={alpha: np.linspace(0.1, 3, 80)}, observe=observe)
    [line] = learning.plot(curve["alpha"], curve["error"], label=f"λ = {penalty}")
    for load in 0.3, 0.7, 1.0, 1.3, 1.8, 2.5:
        fit = rk.minimize(ridge, N=200, samples=8, rng=0, alpha=load, lam=penalty, observe=observe)
        learning.errorbar(load, fit["error"], fit["error_error"], fmt="o", color=line.get_color(), mfc="white", ms=4)
learning.set(title="Learning curves of ridge regression", xlabel=r"$\alpha$", ylabel="test error", ylim=0)
learning.legend(frameon=False)

# After a quench, the spherical 3-spin glass forgets ever more slowly.
s = rk.Vector("s")
energy = -rk.RandomTensor("K", order=3)(s)
glass = rk.Dynamics({s: -rk.grad(energy, s) - rk.Multiplier("z", s) * s}, temperature=0.4)
waits, lags = [1, 10, 100], np.geomspace(0.02, 900, 60)
times = np.unique(np.concatenate([[0], waits, *(wait + lags for wait in waits)]))
start = {s: rk.normalize(rk.RandomVector("u"))}
quench = rk.evolve(glass, t=times, initial=start, observe={"C": rk.correlation(s)}, tol=1e-3)
for wait in waits:
    aging.semilogx(lags, quench["C"].sel(t=wait + lags, t0=wait), label=f"$t_0$ = {wait}")
aging.set(title="Aging of the spherical 3-spin glass", xlabel="$t - t_0$", ylabel="$C(t, t_0)$")
aging.legend(frameon=False)

path = Path(__file__).parent / "figures" / "gallery.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=100)
print(f"Wrote {path}")
