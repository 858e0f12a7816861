"""What survives a restart: the state, in a checkpoint file or as a topic's records."""
