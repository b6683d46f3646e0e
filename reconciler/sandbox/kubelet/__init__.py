"""A simulated kubelet and scheduler for one Node. It runs no containers: it only reports what annotations ask for."""

NODE_NAME = "sandbox"
