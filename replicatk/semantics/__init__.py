"""What a model says, and all that theory and simulation both need.

- Motion: `model` and `spin_dynamics` come down, through `memory/`, to a `system`. `limit` takes that to N = ∞,
  `sources` says whether its overlaps close, and `equations` prints it.
  `process` is its form for one site, `tangent` its linearisation, and `two_times` has correlations and responses.
- Statics: `hamiltonian` has `terms` sort its expression into `couplings`, `potentials` and `species`.
- A verb's arguments: `parameters`, `laws`, `arrays`, `start` and `observables` check them. The symbolic ones make up a
  `plan`, which is cached, and the numbers make a `run` of it. `records` labels what the run returns.

`overflow/` rewrites an expression for floating-point numbers. `names` keeps every name to one meaning, and
`hidden_keys` reads the rates and starts of hidden variables.
"""
