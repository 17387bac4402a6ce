"""Approximate message passing, from the channels of the theory of matrix overlaps.

`denoisers` evaluates the slopes of each channel's ψ on arrays, and `passing` iterates them in one sample. `evolution`
iterates the theory's equations in the same way. `estimates` says what an observable means on the estimate.
"""
