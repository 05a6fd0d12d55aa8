"""Users' formulas: parsed, differentiated and evaluated, never run as Python."""
