"""The destination clusters: their live caches, and the readers through which an app is observed."""
