"""Numerical building blocks that every layer uses: jets and random streams."""
