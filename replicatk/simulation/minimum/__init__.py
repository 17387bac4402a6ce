"""`rk.minimize`: the simulation at T = 0. Each module builds on those above it.

- `graph` breaks a Hamiltonian into operations on arrays, and `formulas` differentiates and compiles the scalar ones.
- `corners` finds the kinks and walls of a term, and `program` sorts the terms by them.
- `energy` gives the value, the gradient and the Hessian in one sample.
- `newton` minimises a smooth energy, `multipliers` one with corners, and `coordinates` one like the lasso's.
- `flips` lowers the energy of discrete spins, and `guarantees` says what kind of minimum was found.
- `descent` picks among those for one sample, and `minimize` reads the arguments and averages the samples.
"""
