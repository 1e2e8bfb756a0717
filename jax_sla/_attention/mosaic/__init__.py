"""Runs the passes as Pallas kernels on Mosaic GPU, for NVIDIA's GPUs.

Pallas is slow to import, so only `configs` is imported before a kernel is lowered.
"""
