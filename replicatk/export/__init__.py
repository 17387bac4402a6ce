"""A derivation in forms that leave the package: a LaTeX appendix, and plain SymPy."""
