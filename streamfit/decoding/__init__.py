"""From messages and tables to valid events. Start at `decoder`."""
