"""Checking that stored images are whole, and that those which the cluster names are stored."""
