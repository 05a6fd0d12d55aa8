"""Unknown constants and functions of a PDE, fitted to readings."""
