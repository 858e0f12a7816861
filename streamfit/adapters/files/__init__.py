"""Reading users' files and recordings."""
