"""Dotsenko, Franz and Mézard, "Partial annealing and overfrustration in disordered systems": asymptotes at n < 0.

The lower plateau of the SK model in a field (after eq. 32), the exponents of the Hopfield model at low temperature
(eqs. 57 and 58), and the approach of its capacity to 1.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import replicatk as rk

h, alpha = sp.Symbol("h", real=True), sp.Symbol("alpha", nonnegative=True)
landau = rk.replicate(rk.models.sherrington_kirkpatrick()).landau(4).near(T=1).truncated()
hopfield, retrieval = rk.replicate(rk.models.hopfield()).ansatz(steps=0), {"m[0]": 1}
activation = hopfield.zero_temperature(n=-1).activation(retrieval)
print(f"q0 = {landau.in_a_field.weak} in a weak field, and {landau.in_a_field.strong} in a strong one.")
print(f"In the retrieval state, -T ln(1 - q) tends to\n{activation}")

figure, (plateau, exponent, capacity) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
fields, n = np.geomspace(1e-7, 1e-2, 16), -0.002
plateau.loglog(fields, [landau.solve(tau=0.1, n=n, h=x).q0 for x in fields], "ko", mfc="white", label="eq. 30")
for name, asymptote in landau.in_a_field._asdict().items():
    plateau.loglog(fields, sp.lambdify(h, asymptote.subs(rk.n, n))(fields), label=f"{name} field", zorder=1)
plateau.set(title=rf"SK model, $\tau = 0.1$, $n = {n}$", xlabel="$h$", ylabel="$q_0$")

loads = np.linspace(0.02, 0.99, 98)
for T in (0.08, 0.04, 0.02, 0.01):
    found = np.full(len(loads), np.nan)
    end = rk.transition(hopfield, "spinodal", vary=alpha, between=(0.1, 1), near=retrieval, T=T, n=-1)
    for k in np.flatnonzero(loads < end.parameters["alpha"]):
        gap = 1 - rk.solve(hopfield, T=T, n=-1, alpha=loads[k], near=retrieval).q
        found[k] = -T * np.log(gap) if gap > 1e-14 else np.nan  # or it is lost in the rounding of q
    exponent.plot(loads, found, label=f"T = {T}")
exponent.plot(loads, sp.lambdify(alpha, activation.subs(rk.n, -1))(loads), "k--", label="T → 0: eqs. 58 and 57")
exponent.set(title="Hopfield retrieval, $n = -1$", xlabel=r"$\alpha$", ylabel=r"$-T\,\ln(1 - q)$")

temperatures = np.geomspace(1e-6, 0.1, 11)
for n, colour in ((-1, "C0"), (-4, "C1")):
    line = rk.phase_diagram(
        hopfield, "spinodal", vary=alpha, between=(0.1, 1), along={"T": temperatures}, n=n, near=retrieval
    )
    capacity.loglog(temperatures, 1 - line["spinodal"].values[:, 0], "o", color=colour, mfc="white", label=f"$n = {n}$")
    leading = np.sqrt(2 * temperatures * np.log(1 / temperatures) / -n)
    capacity.loglog(temperatures, leading, color=colour, zorder=1)
capacity.set(title=r"Its capacity, and $\sqrt{2T\,\ln(1/T)/|n|}$ (lines)", xlabel="$T$", ylabel=r"$1 - \alpha_c$")
for ax in figure.axes:
    ax.legend(frameon=False)

path = Path(__file__).parent / "figures" / "asymptotes.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
