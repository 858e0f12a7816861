"""The online models. No clock, I/O, threads or logging: time arrives as data."""
