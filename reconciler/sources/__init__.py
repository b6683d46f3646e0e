"""Turns repositories into objects. Never touches a cluster."""
