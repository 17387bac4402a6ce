"""`rk.minimize`: the simulation at T = 0. Each module builds on those above it.

- `graph` breaks a Hamiltonian into operations on arrays, and `formulas` differentiates and compiles the scalar ones.
- `corners` finds the kinks and walls of a term, and `energy` gives the value, gradient and Hessian in one sample.
- `newton` minimises a smooth energy, `coordinates` one with corners in single spins, and `multipliers` any other.
- `flips` lowers the energy of discrete spins, and `guarantees` says what kind of minimum was found.
- `descent` picks among those for one sample, and `minimize` reads the arguments and averages the samples.
"""
