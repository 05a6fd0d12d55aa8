"""Discovery of unknown terms of ordinary differential equations."""
