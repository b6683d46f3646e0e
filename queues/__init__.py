"""Keyed work queues, and the coupling of refreshes to operations. Knows nothing of Kubernetes."""
