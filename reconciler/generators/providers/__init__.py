"""The pullRequest and scmProvider generators. Each gives the provider's complete answer, or raises."""
