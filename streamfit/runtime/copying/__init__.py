"""`streamfit state copy`. It makes one state of the source, and shares that out anew."""
