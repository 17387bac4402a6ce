"""Parisi's ansatz on numbers, at any T: its recursion, and solutions with more and more steps."""
