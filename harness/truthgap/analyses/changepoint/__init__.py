"""Adaptive learning rates around change points (Foucault and Meyniel 2024)."""
