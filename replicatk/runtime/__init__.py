"""What long work of any kind needs: cores, a progress bar, and the point of a sweep at which it runs."""
