"""Architectures: each maps a jet to a jet, for a stack of seeds."""
