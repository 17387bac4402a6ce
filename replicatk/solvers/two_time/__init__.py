"""Numbers from the dynamical mean-field theory.

`motion` binds the generated code of a process to a *representation*, which says what a vector and a product are:
`coefficients` of Gaussian sources, with `hermite` for nonlinear functions, or a `population` of samples, with its
`operators`. `stepping` and `spins` move it over a `grid`, within a `budget`. `closed` extrapolates in the step and
`sampled` averages over populations, while `aging` takes a sphere to long times. `solve` picks among those three, has
`checks` look at what they return, and labels it.
"""
