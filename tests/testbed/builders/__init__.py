"""Images, objects and stores, as values."""
