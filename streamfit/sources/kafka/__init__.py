"""Reading topics in one fixed order. Start at `source`."""
