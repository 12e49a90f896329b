"""The networks of TRELLIS. Modules and arguments are named as in its published checkpoints, which load unchanged."""
