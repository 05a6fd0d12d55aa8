"""Obstacle problems with any equation, in time, over parameters, or in many dimensions."""
