"""The saddle points with matrix overlaps: several vectors and species, real spins, and teachers.

`thermal` sums over one replica of a member of a channel, and `traces` averages that over its fields and its disorder.
`coordinates` names the unknowns, and `equations` puts all that together. A `system` is what Newton's method works on.
`convexity` and `confinement` probe the energy first. `search` finds the roots by state `evolution` from some `starts`,
which include the `wells` of the energy. `choice` ranks them, with the limit of a vanishing `floor` for a student that
has recovered its teacher. `glass` breaks their symmetry, through `steps` or `freezing`. `report` gives each value its
error, with the `observables`, and `phase` makes a solution of that. `solve` runs those stages for a `request`.
`visiting` takes observables at the solutions of the solvers for one vector.
"""
