"""The CPU's decoding kernels: their C++, the code that builds it, and the calls from JAX."""
