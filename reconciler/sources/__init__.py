"""Turns an Application's sources into objects. Never touches a cluster.

Start at `renderer.py`. It resolves revisions through `git/` and `charts/`, which open each as a `Tree`. `tools/detect`
picks a tool, which says what files it will read, and `job.py` makes a cache key of those. On a miss in the manifest
cache the tool runs, here or in a `remote/` renderer process. `local.py` does the same from folders, with no cache.
"""
