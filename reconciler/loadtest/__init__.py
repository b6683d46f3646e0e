"""Benchmarks that drive the service from outside."""
