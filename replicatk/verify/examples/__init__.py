"""The points at which something is checked: what they hold, how they are drawn, and how they are simplified."""
