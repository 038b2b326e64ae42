"""Named images, as a source of rules."""
