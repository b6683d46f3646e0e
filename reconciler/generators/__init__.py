"""Turns an ApplicationSet into the Applications that it stands for. The answer is complete, or it is an error."""
