"""What runs hold in quarantine: listing it, bringing it back and freeing it early."""
