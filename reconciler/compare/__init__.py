"""The rules for diff and health."""
