"""The schemes on a GPU: many trajectories at once, and error control inside the kernel."""
