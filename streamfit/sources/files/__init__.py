"""Reading users' files and recordings. Start at `source`."""
