"""`lowtide init`: from a registry's Deployment to a kustomize overlay that installs Lowtide beside it."""
