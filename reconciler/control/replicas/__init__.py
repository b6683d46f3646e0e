"""Which replica may write for which app."""
