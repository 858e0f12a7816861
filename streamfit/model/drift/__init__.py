"""The drift detector. Start at `detector`."""
