"""A real cluster of one node, which runs Pods."""
