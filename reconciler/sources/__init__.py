"""Turns an Application's sources into objects. Never touches a cluster.

Start at `renderer.py`. It resolves revisions through `git/` and `charts/`, looks for the render in the manifest cache,
and otherwise runs one of the `tools/`, here or in a `remote/` renderer process.
"""
