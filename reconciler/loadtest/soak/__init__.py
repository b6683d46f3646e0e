"""The soak: a fleet under constant change, while everything launch the controller keeps failing."""
