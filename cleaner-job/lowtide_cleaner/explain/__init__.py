"""What is stored, and why it stays or goes. All is read off one preview, so it agrees with a run."""
