"""The saddle-point equations of Parisi's tree with any number of steps, and their roots.

`coordinates` names the unknowns, `traces` averages over each channel, and `equations` puts those together. A `system`
is what Newton's method works on. `search` finds its roots, from the `starts` and the `survey` of all `wells`, and
`report` gives one of them its errors.
"""
