"""`lockstep loadtest`: drives a controller from outside, and measures it."""
