"""What compiled kernels stand on: vectors, structs, and the cache of machine code."""
