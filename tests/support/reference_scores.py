"""The models' score functions in NumPy."""

import numpy as np


def compute_reference_scores(
    h, r, t, model, gamma, rho, phase_weight=None, modulus_weight=None, **_
):
    def to_complex(x):
        real, imaginary = np.split(x, 2, axis=-1)
        return real + 1j * imaginary

    if model == "TransE":
        return gamma - np.abs(h + r - t).sum(-1)
    if model == "DistMult":
        return (h * r * t).sum(-1)
    if model == "RESCAL":
        return h @ r.reshape(len(h), -1) @ t
    if model == "ComplEx":
        return (to_complex(h) * to_complex(r) * to_complex(t).conj()).real.sum(-1)
    if model == "RotatE":
        return gamma - np.abs(to_complex(h) * np.exp(1j * r * np.pi / rho) - to_complex(t)).sum(-1)
    (h_p, h_m) = np.split(h, 2, -1)
    (r_p, r_m, r_b) = np.split(r, 3, -1)
    (t_p, t_m) = np.split(t, 2, -1)
    m = np.abs(r_m)
    b = np.clip(r_b, -m, 1)
    phases = np.abs(np.sin((h_p + r_p - t_p) * np.pi / (2 * rho))).sum(-1)
    return (
        gamma
        - phase_weight * phases
        - modulus_weight * np.linalg.norm(h_m * (m + b) - t_m * (1 - b), axis=-1)
    )
