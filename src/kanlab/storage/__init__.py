"""The stored formats of results, and their migrations."""
