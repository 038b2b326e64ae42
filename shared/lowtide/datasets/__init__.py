"""Datasets: what the controller, its Jobs, the webhook and the CLI all know of them."""
