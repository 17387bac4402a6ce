"""Data to matplotlib. Nothing here knows the rest of the package."""
