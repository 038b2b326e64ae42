"""Keeping writers off in a cluster."""
