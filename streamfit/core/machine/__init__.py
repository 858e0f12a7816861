"""The machinery under the kernels: vector lanes, structs, and the buffers that hold them."""
