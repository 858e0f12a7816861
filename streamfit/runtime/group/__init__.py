"""What a worker of a consumer group adds to the loop. Start at `assignment`."""
