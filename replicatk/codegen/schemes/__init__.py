"""Moving a loaded program through time: collocation, fixed steps, noise and memories."""
