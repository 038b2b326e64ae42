"""What `make bench` runs. Each benchmark is a module with a `run()` that prints its figures."""
