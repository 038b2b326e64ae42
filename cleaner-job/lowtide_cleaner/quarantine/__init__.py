"""What runs have taken out of the registry and not yet deleted. `Quarantines` owns it all."""
