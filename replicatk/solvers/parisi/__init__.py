"""Solutions with more and more steps.

`relaxation` finds a solution from a `point`, `splitting` finds where another step would raise f, and a `sequence`
alternates the two. `reports` makes a `Solution` of its last member, or of its limit.
"""
