"""Where a rate network leaves its silent state, and how the symmetry of its couplings moves that point."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

gain, eta = sp.symbols("gain eta", real=True)
x, J = rk.Vector("x"), rk.RandomMatrix("J", symmetry=eta)
network = rk.Dynamics({x: gain * (J @ x.map(sp.tanh)) - x})
print(rk.mean_field(network))

# Around x = 0 the network is linear, and that theory is closed. The norm of dx/dt = Jx grows as exp(2λt) t^(−p),
# where λ is the edge of the spectrum, so the silent state is lost at the gain 1/λ.
start, symmetries = {x: rk.RandomVector("u")}, [-0.3, 0, 0.5]
growth = rk.evolve(rk.Dynamics({x: J @ x}), t=[4, 8, 12], initial=start, eta=symmetries, tol=1e-6)["x_norm"]
terms = np.array([[2 * time, np.log(time), 1] for time in growth["t"].values])
onsets = 1 / np.linalg.solve(terms, np.log(growth.values.T))[0]

END = 20
figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
run = {"t": np.linspace(END - 8, END, 9), "initial": start, "observe": {"C": rk.correlation(x)}}
for colour, (symmetry, onset) in enumerate(zip(symmetries, onsets, strict=True)):
    print(
        f"η = {symmetry:4}: the silent state is lost at the gain {onset:.2f}, and 1/(1 + η) = {1 / (1 + symmetry):.2f}"
    )
    gains = onset * np.array([0.6, 0.9, 1.1, 1.3, 1.6, 2])
    theory = rk.evolve(network, gain=gains, eta=symmetry, tol=1e-3, samples=10_000, rng=0, **run)["C"].sel(t=END)
    axes[0].plot(gains, theory.sel(t0=END), ".-", color=f"C{colour}", label=rf"$\eta = {symmetry}$")
    axes[0].axvline(onset, color=f"C{colour}", linestyle=":")
    axes[1].plot(END - theory["t0"], theory[-1] / theory[-1, -1], ".-", color=f"C{colour}")
    for chosen in gains[3::2]:
        samples = rk.simulate(network, gain=chosen, eta=symmetry, N=500, samples=8, rng=0, tol=1e-2, **run)["C"][:, -1]
        mean, error = samples.mean("sample"), samples.std("sample", ddof=1) / np.sqrt(8)
        axes[0].errorbar(chosen, mean[-1], error[-1], fmt="o", color=f"C{colour}", markerfacecolor="white")
    axes[1].errorbar(
        END - mean["t0"], mean / mean[-1], error / mean[-1], fmt="o", color=f"C{colour}", markerfacecolor="white"
    )
axes[0].set(xlabel="gain", ylabel=f"variance at t = {END}")
axes[0].legend(frameon=False, loc="lower right")
figure.suptitle("N = ∞ (lines), N = 500 (circles) and the onset of the linear theory (dotted)", fontsize="medium")
axes[1].set(xlabel="$t - t_0$", ylabel="$C(t, t_0)/C(t, t)$ at twice the onset")

path = Path(__file__).parent / "figures" / "onset_of_chaos.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
