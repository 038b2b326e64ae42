"""The cleaner: it plans, sweeps and reports."""
