"""Expressions -> array program -> source for a backend -> a running function; and the schemes that step it."""
