"""The λ–T diagram of the hidden neurons of Du, Behera, Rao and Vaikuntanathan (eqs. 4-6), for five patterns.

The curves are bifurcations of the theory at N = ∞. Each square is a simulation from the first pattern. At late times,
its size is the length of the vector of overlaps, and its colour is how far they still swing. The couplings u0 = 2 and
tau = 2 are those that reproduce their Fig. 1.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import replicatk as rk

model, initial, _ = rk.models.hidden_neurons(count=5)
fixed = {"tau": 2, "u0": 2}
figure, ax = plt.subplots(figsize=(7.5, 5), layout="constrained")

grid = np.array([(lam, T) for lam in np.linspace(0.1, 1.9, 10) for T in np.linspace(0.15, 2.85, 10)])
run = {"t": np.linspace(40, 80, 41), "initial": initial, "N": 2000, "rng": 0, "method": "heun", "dt": 0.05, **fixed}
overlaps = [rk.simulate(model, lam=lam, T=T, **run)["m"] for lam, T in grid]
swings = [m.std("t").mean().item() for m in overlaps]
lengths = np.array([np.sqrt((m**2).sum("pattern")).mean().item() for m in overlaps])
dots = ax.scatter(*grid.T, c=swings, s=(16 * lengths) ** 2, marker="s", cmap="Greys", vmin=0, edgecolors="gray")
ax.set_title("Squares are simulations, with sides in proportion to $|m|$", loc="left", fontsize="medium")
figure.colorbar(dots, label="standard deviation of an overlap over time, N = 2000")

# The paramagnet gives way to the uniform mixture at T = 1 + λ. That turns into the cycle of recall at a Hopf point.
heating = {"vary": "T", "between": (0.05, 3.1), "along": {"lam": np.linspace(0.01, 2, 12)}, **fixed}
rk.phase_diagram(model, "continuous", near={"m": 0}, **heating).plot(ax, transpose=True)
rk.phase_diagram(model, "hopf", near={"m": [0.4] * 5}, **heating).plot(ax, transpose=True)
# A single pattern holds up to a fold, which is where the cycle ends with an infinite period.
driving = {"vary": "lam", "between": (0, 0.6), "along": {"T": np.linspace(0.02, 1.1, 14)}, **fixed}
rk.phase_diagram(model, "fold", near={"m": 0.9}, **driving).plot(ax)
cycles = rk.phase_diagram(
    model, "cycle", vary="lam", between=(0.05, 2), along={"T": [0.1, 0.5, 0.95]}, initial=initial, **fixed
)
print(cycles["cycle"].to_pandas())
cycles.plot(ax, trace=False, color="C1", marker="o", linestyle="", markersize=5, label="end of the recall cycle")
ax.set(xlabel=r"$\lambda$", ylabel="$T$", xlim=(0, 2), ylim=(0, 3))
regions = {"paramagnet": (0.85, 2.67), "mixture": (1.3, 1.77), "recall": (0.95, 0.57), "pattern": (0.03, 0.57)}
for name, place in regions.items():
    ax.text(*place, name)
ax.legend(loc="upper left", framealpha=0.95)

path = Path(__file__).parent / "figures" / "hidden_neurons_diagram.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
