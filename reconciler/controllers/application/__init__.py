"""The Application controller. Start at `reconciler`."""
