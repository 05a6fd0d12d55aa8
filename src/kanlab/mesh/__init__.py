"""Simplex meshes that follow a domain's boundary and its discontinuities, and functions on them."""
