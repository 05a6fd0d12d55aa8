"""Melting and freezing with one or two phases, and fronts of any shape."""
