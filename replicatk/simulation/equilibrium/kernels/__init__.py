"""The inner loops of the samplers. They serve every model, and reach its generated functions by address.

They follow the rules of `numerics/portable.py`, and `launching/` prints them for Numba and for CUDA. Python never runs
them as they stand.

| Module | Job |
|---|---|
| `words.py` | What each backend supplies. |
| `streams.py` | The random numbers of a chain. |
| `moves.py` | The energy of a state, and its change in a move. |
| `chains.py`, `records.py` | Sweeps and parallel tempering, and what is measured of them. |
| `flips.py`, `slow.py` | Disorder that evolves. |
| `gray.py`, `terms.py` | The energies of listed states and points. |
"""
