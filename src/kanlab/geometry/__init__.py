"""Coordinates, domains, interfaces and point sampling."""
