"""What the service tells about itself: metrics, Events, liveness, and the context of log lines."""
