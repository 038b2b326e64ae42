"""The admission webhook, which postpones new image work during a window."""
