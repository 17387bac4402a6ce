"""Exact results at finite N, and how far a simulation lies from them."""

import numpy as np


def deviations(result, expected, names=None):
    """How many error bars each quantity lies from its value, or from that of another result with errors."""
    found = {}
    for name in names or (expected if isinstance(expected, dict) else ("energy", "q", "q2", "q_diag", "magnetization")):
        error = np.hypot(result[f"{name}_error"].values, np.asarray(expected.get(f"{name}_error", 0)))
        found[name] = float(np.max(np.abs(result[name].values - np.asarray(expected[name])) / (error + 1e-12)))
    return found


# SK, −s·Js/2 − h Σs, exact at finite N, from ⟨⟨Zⁿ⟩⟩ = Σ exp(β²N/2 Σ_(a<b) q_ab² + β²n(N − n)/4 + βh Σs).
# The columns are N, T, h, n, f = −T ln⟨⟨Zⁿ⟩⟩/(nN), ⟨q₁₂²⟩ and ⟨Tr′J³⟩.
EXACT_SK = [
    (4, 0.8, 0, 2, -0.8569099522, 0.7230864722, 4.2368347983),
    (12, 0.8, 0, 2, -0.9036218466, 0.6840392501, 8.8502096903),
    (32, 0.8, 0, 2, -0.9149146417, 0.7333937554, 11.2616501453),
    (4, 1.5, 0.5, 2, -1.2562276246, 0.3647780896, 0.3242471908),
    (12, 1.5, 0.5, 2, -1.2805763306, 0.1577432212, 0.5629117681),
    (32, 1.5, 0.5, 2, -1.2874606286, 0.082222915, 0.6231493028),
    (4, 1.05, 0, 3, -0.9776959417, 0.6304709755, None),
    (12, 1.05, 0, 3, -0.996724142, 0.5114201751, None),
    (32, 1.05, 0, 3, -0.9931646682, 0.5422700106, None),
    (4, 1.5, 0.3, 3, -1.2130898321, 0.3763091726, None),
    (12, 1.5, 0.3, 3, -1.2311725346, 0.1474648694, None),
    (32, 1.5, 0.3, 3, -1.2351634715, 0.0611351721, None),
]
