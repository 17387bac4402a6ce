"""Results as labelled datasets: where they came from, how many become one, and their files."""
