"""What the user writes: vectors, disorder, sums and gradients, their canonical form and their averages.

Each group builds on those above it:

- the leaves that SymPy sees: `symbols`, `indices`, `words`, `nodes`, `primes`, `sums`, and `algebra` on them;
- what the user handles: `laws`, `sizes`, `vectors`, `patterns`, `matrices`, `spins`, `hidden`, `memory`;
- what is computed from an expression: `calculus`, `powers`, and `averages` by way of `diagrams`, `wick` and
  `tensor_moments`;
- the mathematics of replicas: `measures`, `functions` and `parisi/`.

`text`, `printing` and `monomials` serve all of them.
"""
