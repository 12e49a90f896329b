"""Trains the built-in model on procedural towns. Run `python -m training`."""
