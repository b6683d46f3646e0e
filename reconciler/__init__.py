"""The Lockstep service."""
