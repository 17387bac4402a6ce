"""Expressions on explicit arrays, in several arithmetics. No derivation uses this code."""
