"""Keeps Argo CD's API server, UI and CLI working, by publishing what its controller would keep in Redis."""
