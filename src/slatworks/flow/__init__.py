"""Rectified-flow sampling on tensors. Nothing here knows a file or a network."""
