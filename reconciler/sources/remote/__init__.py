"""Runs the tools in another process, `lockstep renderer`, which holds none of the controller's credentials.

The two share a Unix socket and no files. The inputs of a run are sent over it, and only the tool's output comes back,
so nothing that a tool writes, such as a symlink, is ever within the controller's reach.
"""
