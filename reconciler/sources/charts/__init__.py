"""Charts from Helm repositories, and content from OCI registries."""
