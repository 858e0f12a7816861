"""Curves, crosses, seasons and large categories: more terms of the model's sum.

Each is a table of cells, and an event touches only the few cells that it names. `lookup` adds them
up and `kalman` learns them. `review` decides, now and then, which tables there are.
"""
