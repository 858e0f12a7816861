"""What survives a restart, in a checkpoint file or a state topic. Start at `state`."""
