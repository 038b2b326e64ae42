"""What profiles and policies let go."""
