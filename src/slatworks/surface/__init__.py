"""Meshes from decoded fields."""
