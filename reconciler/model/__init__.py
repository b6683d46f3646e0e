"""Applications, projects, object keys, tracking and errors, as plain values."""
