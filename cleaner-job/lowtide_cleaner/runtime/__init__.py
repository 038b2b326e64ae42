"""Progress, signals and worker pools."""
