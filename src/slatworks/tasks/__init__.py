"""The jobs. Each reads like its algorithm."""
