"""What each destination cluster holds, kept current by informers."""
