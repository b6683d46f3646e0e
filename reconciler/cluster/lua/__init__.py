"""Runs users' Lua health scripts in a process of their own, since only a process can be stopped at a hard limit."""
