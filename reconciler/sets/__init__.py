"""What an ApplicationSet does to its Applications, as pure functions."""
