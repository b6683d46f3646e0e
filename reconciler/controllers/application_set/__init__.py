"""The controller of ApplicationSets. Start with `reconciler`."""
