"""Plans a sync, decides its next step, and carries the step out."""
