"""The C header that launches code for the CPU or for CUDA."""
