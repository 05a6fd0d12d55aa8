"""Free-boundary problems on boxes."""
