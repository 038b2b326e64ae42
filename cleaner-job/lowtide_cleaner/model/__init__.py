"""What a store holds, apart from where it is kept."""
