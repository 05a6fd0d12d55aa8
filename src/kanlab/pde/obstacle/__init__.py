"""Obstacle problems for the p-Laplacian."""
