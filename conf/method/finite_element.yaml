# Adaptive finite elements for obstacle problems, without a network.
_target_: finite_element
