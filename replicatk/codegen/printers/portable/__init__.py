"""Source that follows `numerics/portable.py`, as syntax trees and as a module for Numba."""
