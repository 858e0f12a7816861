"""Where predictions, rejects and changed models go. Start at `sink`."""
