"""Opening stored solutions of every released format."""
