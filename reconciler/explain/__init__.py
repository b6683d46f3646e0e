"""Explains apps to people: the tree, why, the timeline, previews and shadow mode."""
