"""What the Triton kernels are written with. Nothing here knows about a particular layer."""
