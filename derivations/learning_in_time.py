"""Learning curves in time under gradient flow: least squares with noisy labels, and a logistic classifier."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

alpha = sp.Symbol("alpha", positive=True)
w, teacher, unseen = rk.Vector("w"), rk.RandomVector("teacher"), rk.RandomVector("unseen")
data, others = (rk.Patterns(name, alpha * rk.N, condensed=0) for name in ("data", "others"))
mu = data.index("mu")
output, label = (data[mu] @ vector / sp.sqrt(rk.N) for vector in (w, teacher))
# Features that the student does not see act as noise in the labels, of variance 1/4.
noise = others[mu] @ unseen / (2 * sp.sqrt(rk.N))
cosine = w @ teacher / sp.sqrt((w @ w) * (teacher @ teacher))
tasks = {
    "least squares": ((output - label - noise) ** 2 / 2, (w - teacher) @ (w - teacher) / rk.N),
    "logistic": (sp.log(1 + sp.exp(-output * sp.sign(label))), sp.acos(cosine) / sp.pi),
}

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, (name, (term, error)) in zip(axes, tasks.items(), strict=True):
    loss = rk.Sum(term, mu)
    flow = rk.Dynamics({w: -rk.grad(loss, w)})
    print(f"\n{name}:", rk.mean_field(flow).site, sep="\n")
    observe = {"training loss": loss / (alpha * rk.N), "test error": error}
    run = {"t": np.geomspace(0.05, 30, 16), "initial": {w: rk.RandomVector("start") / 10}, "observe": observe}
    theory = rk.evolve(flow, alpha=1.2, tol=1e-5, samples=20_000, rng=0, **run)
    simulation = rk.simulate(flow, alpha=1.2, N=500, samples=8, rng=0, **run)
    rk.compare(theory, simulation, names=list(observe)).plot(ax=ax, legend=ax is axes[1])
    ax.set(xscale="log", ylabel="loss and error")
    ax.text(0.5, 0.95, name, transform=ax.transAxes, ha="center", va="top")
    best = theory.isel(t=theory["test error"].argmin("t"))
    print(f"{theory.attrs['method']}: the least test error is at t = {best['t']:.2g}: {best['test error']:.3f}")

path = Path(__file__).parent / "figures" / "learning_in_time.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
