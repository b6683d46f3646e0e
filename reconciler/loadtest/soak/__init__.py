"""The soak: a fleet under constant change, while everything around the controller keeps failing."""
