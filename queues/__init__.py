"""Keyed work queues, and a controller that runs a reconciler on them. Knows nothing of Kubernetes."""
