"""What the CPU kernels are written in: vectors, buffers, threads and memory."""
