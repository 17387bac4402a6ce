"""Differential equations with error control, written once in the style of `numerics/portable.py`.

| Job | Files |
|---|---|
| What a run holds, and how it calls the equations | `run.py` |
| The controllers, without and with noise | `adaptive.py`; `langevin.py` with `pace.py` and `remembering.py` |
| The steppers | `explicit.py`; `collocation.py` with `krylov.py`; `held.py` |
| Which stepper to use | `stiffness.py`, from the probes of `jacobian.py` and `growth.py` |
| What limits a step besides its error | `drives.py` with `arguments.py` and `crossings.py`; `history.py` |
| What errors are measured against | `scales.py` |
| Arithmetic | `vectors.py`, `elimination.py` |

`tableaux.py` computes the coefficients of the methods, and is ordinary Python.
"""
