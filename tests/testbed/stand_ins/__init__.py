"""Stand-ins for the controllers that do not run here."""
