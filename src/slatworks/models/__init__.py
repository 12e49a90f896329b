"""The Model interface and what implements it: checkpoints, encoders, devices and precision."""
