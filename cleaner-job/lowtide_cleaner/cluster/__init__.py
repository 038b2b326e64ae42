"""The cluster's part in a run: references, the window and the record."""
