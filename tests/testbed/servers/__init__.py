"""Real programs, started on loopback or on a node of their own."""
