"""From a closed system to the array program, which knows no backend."""
