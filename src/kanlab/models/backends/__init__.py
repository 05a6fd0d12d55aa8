"""Fused CPU kernels of the layers; each is tested against the portable path."""
