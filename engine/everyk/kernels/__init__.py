"""Arrays in, arrays out: distances, search, votes and fusion. Kernels are serial and release the GIL."""
