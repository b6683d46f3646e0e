"""Git repositories: listing, fetching, and reading commits without a checkout."""
