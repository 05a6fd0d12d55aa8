"""The interfaces that every problem family implements."""
