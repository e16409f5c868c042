"""Recipes, and the stack that trains many of them at once."""

import os

# Otherwise MKL's rounding depends on where a matrix lies in memory, and so on a member's place in its stack.
# MKL reads this at its first product.
os.environ.setdefault("MKL_CBWR", "AUTO")
