"""A run, from the lock in storage to the purge, and the ports through which it sees the world."""
