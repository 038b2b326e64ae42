"""What the webhook and the cleaner share: config, profiles, the window and Kubernetes access."""
