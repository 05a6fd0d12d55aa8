"""One-phase Stefan problems."""
