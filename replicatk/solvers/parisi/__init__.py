"""Solutions with broken replica symmetry, and at T = 0."""
