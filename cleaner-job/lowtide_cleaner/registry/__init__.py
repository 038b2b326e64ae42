"""Talking to a running registry over HTTP."""
