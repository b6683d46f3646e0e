"""Runs the controllers in one process: start-up, settings, leader election, metrics and Events."""
