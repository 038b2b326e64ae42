"""Operating an install: finding it, running commands in it, looking at it, and removing it."""
