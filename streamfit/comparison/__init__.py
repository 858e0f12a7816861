"""`streamfit compare`: several settings learn one input, and are scored on the same events."""
