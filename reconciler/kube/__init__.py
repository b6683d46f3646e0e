"""Talks to Kubernetes API servers.

`config.py` and `clustersecret.py` make a `Connection`. `client.py` sends requests over it, and all else here is built
on that client.
"""
