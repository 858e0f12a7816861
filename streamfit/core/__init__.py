"""The deterministic core: no clock, I/O, threads or logging. Time arrives as data."""
