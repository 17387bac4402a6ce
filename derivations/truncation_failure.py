"""At a = 2 every truncation fails, and a higher order only postpones that. The Lanczos closure converges."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import replicatk as rk

model, initial, _ = rk.models.transverse_force()
exact = rk.hierarchy(model)
run = {"t": np.linspace(0, 25, 501), "initial": initial, "a": 2, "u": 2}
converged = rk.evolve(model, tol=1e-11, **run)["m"]
simulated = rk.simulate(model, N=100_000, rng=0, **run)["m"][0]

figure, axes = plt.subplots(2, 2, figsize=(10, 6), sharex=True, sharey="row", layout="constrained")
titles = ["Truncated at order n", "Lanczos closure at depth n"]
for (top, bottom), title, close in zip(axes.T, titles, (exact.truncate, exact.lanczos), strict=True):
    top.plot(simulated["t"], simulated[:, 0], color="0.85", linewidth=6, label="simulation, N = 100,000")
    for order in (2, 4, 8, 16, 32):
        try:
            m, failed = rk.evolve(close(order), tol=1e-10, **run)["m"], False
        except rk.TruncationError as error:
            m, failed = error.partial["m"], True
        difference = abs(m - converged).max("pattern")
        (line,) = top.plot(m["t"], m[:, 0], linewidth=1.2, label=f"n = {order}")
        bottom.semilogy(m["t"], difference, linewidth=1.2, color=line.get_color())
        for ax, curve in ((top, m[:, 0]), (bottom, difference)) if failed else ():
            ax.plot(m["t"][-1], curve[-1], "x", color=line.get_color())
        wrong = m["t"][difference > 0.05].values
        verdict = (
            f"off by 0.05 at t = {wrong[0]:.1f}" if wrong.size else f"within {float(difference.max()):.0e} throughout"
        )
        if failed:
            verdict += f"; leaves its bounds after t = {float(m['t'][-1]):.1f}"
        print(f"{title} = {order}: {verdict}")
    top.set_title(title + (" (×: leaves its physical bounds)" if close == exact.truncate else ""), fontsize="medium")
    bottom.set(xlabel="$t$", xlim=(0, 25), ylim=(1e-9, 2))
axes[0, 0].set_ylabel("overlap with the first pattern")
axes[1, 0].set_ylabel("largest error of an overlap")
axes[0, 1].legend(frameon=False, fontsize="small", ncols=2, loc="upper right")

path = Path(__file__).parent / "figures" / "truncation_failure.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"Wrote {path}")
