"""Plans a sync, decides each of its steps, and builds the status. Pure."""
