"""The drift detector. Start reading at `detector`."""
