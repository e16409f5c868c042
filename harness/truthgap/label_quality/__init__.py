"""The chance that each label is wrong, from arrays. The audit and the recipe `cleaned` share it."""
