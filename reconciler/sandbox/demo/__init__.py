"""`lockstep demo`: the sandbox, the sample repository and the controller, with a tour of what they do."""
