"""What long work of any kind needs: threads, Ctrl-C, a progress bar, and the point of a sweep at which it runs."""
