"""The loop that joins a source, the core and a store."""
