"""Train by cross-entropy, and predict with an exponential moving average of the weights after each step."""

from pydantic import Field

from truthgap.base.config import Config
from truthgap.models.rules import cross_entropy

VERSION = 1


class Settings(Config):
    decay: float = Field(0.99, ge=0, le=1)


class Rule(cross_entropy.Rule):
    averages_weights = True
