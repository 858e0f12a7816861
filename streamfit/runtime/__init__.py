"""The loop that runs tasks. Start at `task`, and then `loop`."""
