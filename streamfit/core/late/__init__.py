"""Labels that come later than their features."""
