"""A proxy before the API server that records every request, and delays, fails or drops chosen ones."""
