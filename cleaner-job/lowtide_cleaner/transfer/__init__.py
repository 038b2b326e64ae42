"""What a Dataset's Jobs do: copying a source into the registry, and handing it to Dragonfly."""
