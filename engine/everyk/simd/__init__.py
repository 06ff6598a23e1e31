"""What all compiled code stands on: how kernels are compiled and cached, and SIMD vectors."""
