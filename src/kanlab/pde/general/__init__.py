"""What all families share that are solved without a grid."""
