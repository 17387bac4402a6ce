"""The limit T → 0 under replica symmetry at n ≠ 0."""
