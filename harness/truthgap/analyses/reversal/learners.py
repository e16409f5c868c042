"""Artificial learners on the people's own schedules: an ideal observer, and Rescorla-Wagner models."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from truthgap.analyses.rescorla_wagner import Choices, Parameters, simulate
from truthgap.analyses.reversal.locking import Floats, Smoother
from truthgap.analyses.reversal.measures import Sample
from truthgap.metrics import gap


@dataclass(frozen=True)
class Schedules:
    """Which option was best when, (people, trials), and the task's rates as the whole sample met them."""

    best: NDArray[np.int64]  # -1 after a person's last trial
    restart: NDArray[np.bool_]
    n_options: int
    pays_if_best: float
    pays_otherwise: float
    hazard: float

    @classmethod
    def of(cls, sample: Sample) -> Self:
        people = sample.people
        padded = Choices.of([p.best for p in people], [p.reward for p in people], [p.session for p in people])
        correct, reward = np.concatenate([(p.correct, p.reward) for p in people], axis=1)
        if_best, otherwise = (reward[alike].sum() / max(alike.sum(), 1) for alike in (correct == 1, correct == 0))
        n_options = max(padded.n_options, *(p.choice.max() + 1 for p in people))
        hazard = sum(len(p.reversals) for p in people) / len(reward)
        return cls(padded.choice, padded.restart, n_options, if_best, otherwise, hazard)

    @property
    def payoff(self) -> Floats:
        return np.where(self.best[..., None] == np.arange(self.n_options), self.pays_if_best, self.pays_otherwise)

    def played_by_model(self, parameters: Parameters, rng: np.random.Generator) -> Choices:
        played = simulate(parameters, self.payoff, rng, self.restart)
        return Choices(np.where(self.best < 0, -1, played.choice), played.reward, self.restart, self.n_options)

    def played_by_ideal_observer(self, rng: np.random.Generator) -> Choices:
        """It knows the task's rates but not the reversal times, and takes the option most likely to be best."""
        choice, reward, payoff = np.zeros_like(self.best), np.zeros(self.best.shape), self.payoff
        belief = np.ones((len(self.best), self.n_options))
        for trial in range(self.best.shape[1]):
            belief[self.restart[:, trial]] = 1 / self.n_options
            choice[:, trial] = (belief + 1e-9 * rng.random(belief.shape)).argmax(axis=1)
            chosen = choice[:, trial, None] == np.arange(self.n_options)
            reward[:, trial] = rng.random(len(belief)) < payoff[:, trial][chosen]
            expected = np.where(chosen, self.pays_if_best, self.pays_otherwise).clip(1e-9, 1 - 1e-9)
            belief *= np.where(reward[:, trial, None] == 1, expected, 1 - expected)
            belief /= belief.sum(axis=1, keepdims=True)
            belief += self.hazard * ((1 - belief) / (self.n_options - 1) - belief)
        return Choices(choice, reward, self.restart, self.n_options)

    def gap_curves(self, plays: list[Choices], sample: Sample, smoother: Smoother) -> Floats:
        """Each play measured like its person. Shape (people, plays, lags)."""
        gaps = np.stack([gap(play.reward, play.choice == self.best) for play in plays], axis=1)
        return np.array(
            [
                locking.gap_curve(own[:, : len(person.choice)], smoother)
                for own, person, locking in zip(gaps, sample.people, sample.lockings, strict=True)
            ]
        )
