"""Optimisers: each serves any stage of any method."""
