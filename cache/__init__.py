"""Informers, the live store, the write barrier and the manifest cache. Knows nothing of apps."""
