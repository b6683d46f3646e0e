"""Decides every deletion of a managed object. Pure. Start at `authorize`."""
