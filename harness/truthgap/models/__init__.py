"""Recipes, and the stack that trains many of them at once."""
