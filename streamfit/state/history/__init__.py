"""What the dashboard keeps with a state: a trace of each model, and a journal of the task."""
