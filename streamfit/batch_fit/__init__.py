"""Fits of a whole data set, for `streamfit fit`. Start at `fit`."""
