"""What the user writes: vectors, disorder, sums and gradients, their canonical form and their averages."""
