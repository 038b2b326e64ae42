"""The Dataset controller. `decisions.py` decides, `controller.py` observes and acts, and Jobs move the data."""
