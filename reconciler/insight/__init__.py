"""What the command line and the dashboard show of an app, and the requests that they make of it."""
