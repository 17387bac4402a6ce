"""How a transverse force speeds up and sharpens the recall of a sequence (Du et al., section 3), at N = ∞."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import replicatk as rk

model, initial, _ = rk.models.transverse_force()
run = {"t": np.linspace(0, 110, 1101), "initial": initial, "u": 2}
scales = [0, 0.2, 0.5, 0.75, 1, 1.5, 2]
theory = [rk.cycle(rk.evolve(model, a=a, tol=1e-7, **run)) for a in scales]
simulation = [rk.cycle(rk.simulate(model, N=2000, samples=12, rng=0, a=a, **run)) for a in scales[::2]]

print("   a  time per pattern  change in the last lap  peak overlap  sharpness")
for a, found in zip(scales, theory, strict=True):
    print(f"{a:4}  {found.time_per_pattern:16.7f}  {found.error:22.0e}  {found.peak:12.7f}  {found.sharpness:9.4f}")

figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for ax, name in zip(axes, ("time_per_pattern", "peak", "sharpness"), strict=True):
    samples = np.array([[getattr(one, name) for one in found.samples] for found in simulation])
    ax.plot(scales, [getattr(found, name) for found in theory], ".-", label="N = ∞")
    errors = samples.std(axis=1, ddof=1) / np.sqrt(samples.shape[1])
    ax.errorbar(scales[::2], samples.mean(axis=1), errors, fmt="o", markerfacecolor="white", label="N = 2000")
    ax.set(xlabel="$a$", ylabel=name.replace("_", " "))
axes[0].legend(frameon=False)

path = Path(__file__).parent / "figures" / "cycling_speed.png"
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=150)
print(f"\nWrote {path}")
