"""The symbolic theory of a `Dynamics`: its hierarchy, its closures and its short-time series."""
