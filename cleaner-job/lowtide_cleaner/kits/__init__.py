"""Pruning the kits that nothing uses: objects that stand for images built on one another."""
