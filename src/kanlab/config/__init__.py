"""The configuration: composition, limits, validation and the component registry."""
