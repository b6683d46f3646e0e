"""Charts from Helm repositories, and content from OCI registries."""

from reconciler.sources.charts.store import ChartStore

__all__ = ["ChartStore"]
