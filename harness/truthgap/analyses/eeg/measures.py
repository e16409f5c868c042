"""What is measured on one person: the truth of each trial, the decoders, and the neural gap."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import pearsonr, rankdata

from truthgap import metrics
from truthgap.analyses.eeg.extraction import EEGTrials, Exclusion
from truthgap.analyses.eeg.settings import Settings
from truthgap.analyses.learning_models import Choices, fit, option_values
from truthgap.analyses.trials.measures import stay_and_shift
from truthgap.base.errors import Note
from truthgap.base.hashing import generator
from truthgap.datasets.splits import contiguous_folds, stratified_folds

# --- Cross-validated logistic regression, for the real order of the trials and many permuted ones at once. Permuting
# the features across trials is the same as moving labels and folds together over fixed features. Every fit then shares
# one design matrix, and a step of Newton's method for all of them is three matrix products.

Floats = NDArray[np.float64]

_MAX_STEPS = 100
_TOLERANCE = 1e-4  # Newton's error is about the square of its last step
STRETCH = 20  # trials
_CELLS_AT_ONCE = 50_000  # small enough for the processor's cache


@dataclass(frozen=True)
class Decoded:
    """Row 0 is the data as it is; each later row had its features permuted across trials."""

    probability: Floats  # (orders, trials), from the fold in which the trial was held out
    auroc: Floats  # (orders,), the mean over folds


def trial_orders(n_trials: int, permutations: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Whose features each trial gets: its own in row 0, another's in the rest. Shape (1 + permutations, trials)."""
    orders = np.tile(np.arange(n_trials), (1 + permutations, 1))
    orders[1:] = rng.permuted(orders[1:], axis=1)
    return orders


def nearby_orders(n_trials: int, permutations: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The same within stretches of trials, so that features and labels keep any slow drift that they share."""
    orders = np.tile(np.arange(n_trials), (1 + permutations, 1))
    for stretch in np.array_split(orders[1:], max(1, round(n_trials / STRETCH)), axis=1):
        rng.permuted(stretch, axis=1, out=stretch)
    return orders


def can_train(labels: NDArray[np.bool_], folds: NDArray[np.int64]) -> bool:
    """Whether both classes are left whichever fold is held out."""
    return all(0 < labels[folds != fold].mean() < 1 for fold in np.unique(folds))


def decode(
    features: Floats,
    labels: NDArray[np.bool_],
    folds: NDArray[np.int64],
    orders: NDArray[np.int64],
    *,
    balanced: bool = False,
) -> Decoded:
    """What scikit-learn's `StandardScaler` and `LogisticRegression(C=1)` give when fitted inside each fold.

    `balanced` weights the classes equally. `features` has shape (trials, features).
    """
    # For conditioning only: the fits undo this, as their penalty follows the spread of the training rows.
    spread = features.std(axis=0)
    scaled = (features - features.mean(axis=0)) / np.where(spread > 0, spread, 1)
    design = np.column_stack([np.ones(len(scaled)), scaled])
    owners = orders.argsort(axis=1)  # the trial that each row of features is given to
    logits = np.empty(orders.shape)
    aurocs = []
    for fold in np.unique(folds):
        held_out = folds == fold
        weights = np.where(held_out, 0.0, 1.0)
        if balanced:
            share = labels[~held_out].mean()
            weights /= 2 * np.where(labels, share, 1 - share)
        batches = np.array_split(owners, min(len(owners), 1 + owners.size // _CELLS_AT_ONCE))
        coefficients = np.concatenate([_fit(design, labels[batch], weights[batch]) for batch in batches])
        logits[:, held_out] = np.take_along_axis(coefficients @ design.T, orders[:, held_out], axis=1)
        if 0 < labels[held_out].mean() < 1:
            aurocs.append(_auroc(logits[:, held_out], labels[held_out]))
    # Pooling the folds would mix their intercepts, which puts the AUROC of noise below a half.
    return Decoded(expit(logits), np.mean(aurocs, axis=0) if aurocs else np.full(len(orders), np.nan))


def _fit(design: Floats, labels: NDArray[np.bool_], weights: Floats) -> Floats:
    """Coefficients of one fit for each row of `labels` and `weights`; a weight of 0 holds a trial out."""
    width = design.shape[1]
    training = (weights > 0) / (weights > 0).sum(axis=1, keepdims=True)
    # A unit penalty on standardised features is a penalty of each feature's variance on the features as they are.
    variance = training @ design**2 - (training @ design) ** 2
    penalty = np.where(variance > 1e-12, variance, 1.0)
    penalty[:, 0] = 0
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    target = (weights * labels) @ design
    coefficients = np.zeros((len(labels), width))
    for _ in range(_MAX_STEPS):
        probability = 0.5 + 0.5 * np.tanh(coefficients @ design.T / 2)  # expit, but several times faster
        weighted = weights * probability
        gradient = weighted @ design - target + penalty * coefficients
        hessian = ((weighted * (1 - probability)) @ products).reshape(-1, width, width)
        step = np.linalg.solve(hessian + penalty[:, None] * np.eye(width), gradient[..., None])[..., 0]
        coefficients -= step
        if np.abs(step).max() < _TOLERANCE:
            break
    return coefficients


def _auroc(scores: Floats, labels: NDArray[np.bool_]) -> Floats:
    """Shape (orders, trials) -> (orders,)."""
    n_positive, n_negative = labels.sum(), (~labels).sum()
    wins = rankdata(scores, axis=1)[:, labels].sum(axis=1) - n_positive * (n_positive + 1) / 2  # Mann and Whitney's U
    return wins / (n_positive * n_negative)


# --- The paper's four readings of "the truth" on a trial, each as a label: was the choice a good one?

TRUTHS = {"slow_average": "slow average", "expectation": "expectation", "hmm": "HMM", "rl": "RL values"}


def slow_average(feedback: ArrayLike, rate: float) -> Floats:
    """The exponential average of feedback up to and including each trial, started at its overall mean."""
    values = np.asarray(feedback, dtype=float)
    return lfilter([rate], [1, rate - 1], values - values.mean()) + values.mean()


def hmm_posterior(choice: ArrayLike, feedback: ArrayLike, *, validity: float, switch: float) -> Floats:
    """The chance that option 1 is the better one, given all trials (forward-backward).

    The better option pays with probability `validity`, the other with 1 - `validity`, and they swap with
    probability `switch` a trial. Shape (..., trials) -> the same.
    """
    favours_one = np.moveaxis(np.asarray(choice) == np.asarray(feedback), -1, 0)
    evidence = np.where(favours_one, validity / (1 - validity), (1 - validity) / validity)

    def odds_from_earlier(ratios: Floats) -> Floats:
        odds = np.ones(ratios.shape)
        for trial in range(1, len(odds)):
            seen = odds[trial - 1] * ratios[trial - 1]
            odds[trial] = ((1 - switch) * seen + switch) / (switch * seen + 1 - switch)
        return odds

    # The chain is symmetric, so the backward pass is the forward pass on the reversed trials.
    odds = odds_from_earlier(evidence) * evidence * odds_from_earlier(evidence[::-1])[::-1]
    return np.moveaxis(odds / (1 + odds), 0, -1)


def hmm_correct(choice: ArrayLike, feedback: ArrayLike, *, validity: float, switch: float) -> NDArray[np.bool_]:
    """Whether each choice was of the option that the HMM holds to be better."""
    return (hmm_posterior(choice, feedback, validity=validity, switch=switch) > 0.5) == (np.asarray(choice) == 1)


def truth_labels(trials: pd.DataFrame, option_values: Floats | None, settings: Settings) -> pd.DataFrame:
    """One person's labels under each truth; NaN where the trials lack what it needs."""
    average = slow_average(trials["feedback"], settings.slow_rate)
    labels = {"slow_average": average > np.median(average), "expectation": trials["expectation"]}
    if option_values is not None:
        choice = trials["choice"].to_numpy(dtype=int)
        steps = np.arange(len(choice))
        labels["hmm"] = hmm_correct(
            choice, trials["feedback"], validity=settings.hmm_validity, switch=settings.hmm_switch
        )
        labels["rl"] = option_values[steps, choice] > option_values[steps, 1 - choice]
    return pd.DataFrame(labels, index=trials.index).reindex(columns=list(TRUTHS)).astype(float)


# --- What is known of each person in each task before any signal is looked at.

# Our name for each parameter of the learning model, and the fitting code's.
PARAMETERS = {"learning_rate": "alpha", "inverse_temperature": "beta", "decay": "decay"}


@dataclass(frozen=True)
class PersonTask:
    """One person in one task. A measure that the data cannot give is NaN."""

    subject: str
    task: str
    trials: pd.DataFrame
    truths: pd.DataFrame
    win_stay: float
    lose_shift: float
    win_stay_in_events: float
    reported: dict[str, float]  # the parameters that came with the data
    fitted: dict[str, float]  # those fitted to the events

    @property
    def commitment(self) -> float:
        return self.win_stay - self.lose_shift

    @property
    def imbalance(self) -> float:
        """The share of the commoner expectation."""
        share = self.trials["expectation"].mean()
        return max(share, 1 - share)

    @property
    def has_choices(self) -> bool:
        return bool(self.fitted)


def win_stay_and_lose_shift(trials: pd.DataFrame) -> tuple[float, float]:
    return stay_and_shift(trials["choice"], trials["next_choice"], trials["feedback"])


def people_in(sample: EEGTrials, settings: Settings) -> list[PersonTask]:
    """Each person in each task, with their behaviour, fitted parameters and truths."""
    units = [(subject, task, trials) for task in sample.tasks for subject, trials in sample.of_task(task)]
    with_more_options = set(sample.frame["task"][sample.frame["choice"] > 1])  # the models here know two
    choosers = {
        (subject, task): trials
        for subject, task, trials in units
        if trials["choice"].notna().all() and task not in with_more_options
    }
    fitted, values = {}, {}
    if choosers:
        choices = Choices.of(
            [trials["choice"].astype(int) for trials in choosers.values()],
            [trials["feedback"] for trials in choosers.values()],
        )
        own = pd.DataFrame(fit(choices, "decay").parameters)[list(PARAMETERS.values())]
        own.columns = list(PARAMETERS)
        # The paper takes the parameters that came with its dataset; people without them get their own fit.
        given = pd.DataFrame([sample.reported.get(unit, {}) for unit in choosers], columns=own.columns, dtype=float)
        used = given.where(given.notna().all(axis=1), own, axis=0)
        parameters = {theirs: used[ours].to_numpy() for ours, theirs in PARAMETERS.items()}
        fitted = dict(zip(choosers, own.to_dict("records"), strict=True))
        values = dict(zip(choosers, option_values(choices, parameters), strict=True))

    people = []
    for subject, task, trials in units:
        reported = sample.reported.get((subject, task), {})
        in_events = win_stay_and_lose_shift(trials)
        win_stay, lose_shift = (np.nan, np.nan) if sample.choices_are_sides else in_events
        people.append(
            PersonTask(
                subject,
                task,
                trials,
                truth_labels(trials, values.get((subject, task)), settings),
                reported.get("win_stay", win_stay),
                reported.get("lose_shift", lose_shift),
                in_events[0],
                {name: reported.get(name, np.nan) for name in PARAMETERS},
                fitted.get((subject, task), {}),
            )
        )
    return people


# --- One person's neural gap and decoders. Every measure comes as draws: the data first, then its null.

REGIONS = {"frontal": ["theta", "beta"], "posterior": ["p300"]}
OF_THE_GAP = ("feedback", "expectation")
DRIFT = "_drift"  # ends the name of a measure whose null keeps slow drift
_NOISE_FEATURES = 3


@dataclass(frozen=True)
class Neural:
    """What the EEG says of one person in one task."""

    person: PersonTask
    draws: dict[str, Floats] = field(default_factory=dict)  # each of shape (1 + permutations,)
    variants: dict[tuple[str, str], float] = field(default_factory=dict)  # AUROC by label and region or switch rate
    curves: pd.DataFrame | None = None  # by trial: both decoders' probabilities, the gap and its null mean
    exclusion: Exclusion | None = None


@dataclass(frozen=True)
class _Decoders:
    """One person's decoders. They share their permutations, so that a null gap keeps what two of them share."""

    features: pd.DataFrame
    orders: NDArray[np.int64]
    seed: tuple[object, ...]
    settings: Settings

    def obstacle(self, labels: pd.Series) -> str | None:
        """Why these labels cannot be decoded."""
        n_positive, n_negative = (labels == 1).sum(), (labels == 0).sum()
        fewest, needed = min(n_positive, n_negative), self.settings.min_class_trials
        if fewest < needed:
            problem = "has too few trials of one class" if fewest else "has one class only"
            return f"{problem}: {n_positive} positive and {n_negative} negative, where each needs {needed}."
        if not can_train(labels.to_numpy(dtype=bool), self._folds(labels)):
            return "has one class only outside one of the contiguous folds."
        return None

    def fit(self, labels: pd.Series, *, balanced: bool = False) -> Decoded:
        return decode(
            self.features.to_numpy(), labels.to_numpy(dtype=bool), self._folds(labels), self.orders, balanced=balanced
        )

    def auroc(self, labels: pd.Series, columns: list[str]) -> float:
        """Without permutations, and on some of the features."""
        features = self.features[columns].to_numpy()
        return float(decode(features, labels.to_numpy(dtype=bool), self._folds(labels), self.orders[:1]).auroc[0])

    def _folds(self, labels: pd.Series) -> NDArray[np.int64]:
        if self.settings.contiguous_folds:
            return contiguous_folds(len(labels), self.settings.folds)
        return stratified_folds(labels.to_numpy(dtype=bool), self.settings.folds, generator("folds", *self.seed))


def decode_person(person: PersonTask, features: tuple[str, ...], settings: Settings) -> Neural:
    """Decode one person's labels from the features, and measure the neural gap and its null."""
    kept = person.trials[person.trials["rejected"] == ""]
    n_epochs = len(kept)
    if kept["expectation"].notna().any():
        kept = kept[kept["expectation"].notna()]
    own = [feature for feature in features if kept[feature].notna().all()]
    if not own and len(kept):
        reason = "No feature was measured in all of the person's recordings."
        return Neural(person, exclusion=Exclusion(person.subject, person.task, "EEG", reason))
    decoders = _decoders(person, kept[own], settings.permutations, settings)
    if obstacle := decoders.obstacle(kept["feedback"]):
        reason = f"Feedback {obstacle}"
        if n_epochs < len(person.trials) / 2:
            commonest = person.trials["rejected"].mode()[0]
            reason = Note(
                f"Only {n_epochs} of {len(person.trials)} epochs are kept; the commonest cause: {commonest}.",
                "few_epochs",
            )
        return Neural(person, exclusion=Exclusion(person.subject, person.task, "EEG", reason))

    labels = person.truths.loc[kept.index].assign(feedback=kept["feedback"])
    fits = {str(name): decoders.fit(column) for name, column in labels.items() if not decoders.obstacle(column)}
    draws = {f"{name}_auroc": fit.auroc for name, fit in fits.items()}
    draws |= {f"{name}_auroc_gap": fits["feedback"].auroc - fits[name].auroc for name in fits if name != "feedback"}
    nearby = nearby_orders(len(kept), settings.permutations, generator("nearby", *decoders.seed))
    drifting = {name: replace(decoders, orders=nearby).fit(labels[name]) for name in OF_THE_GAP if name in fits}
    draws |= {f"{name}_auroc{DRIFT}": fit.auroc for name, fit in drifting.items()}
    variants = _variants(decoders, labels[list(fits)], person)
    if "expectation" not in fits:
        reason = f"Expectation {decoders.obstacle(kept['expectation'])}"
        rated = person.trials["expectation"].notna().any()
        exclusion = Exclusion(person.subject, person.task, "neural gap", reason if rated else "There are no ratings.")
        return Neural(person, draws, variants, exclusion=exclusion)

    gap = metrics.gap(fits["feedback"].probability, fits["expectation"].probability)
    balanced = metrics.gap(*(decoders.fit(kept[name], balanced=True).probability for name in OF_THE_GAP))
    behaviour = metrics.gap(kept["feedback"], kept["expectation"])
    draws |= summaries(gap, settings.blocks) | {
        f"neural_aug_pos{DRIFT}": metrics.aug_norm(metrics.gap(*(drifting[name].probability for name in OF_THE_GAP))),
        "balanced_aug_pos": metrics.aug_norm(balanced),
        "balanced_dominance": dominance(balanced),
        "trial_r": smoothed_correlation(
            gap[0], behaviour, settings.smoothing, settings.permutations, generator("shifts", *decoders.seed)
        ),
    }
    curves = pd.DataFrame(
        {name: fits[name].probability[0] for name in ("feedback", "expectation")}
        | {"gap": gap[0], "null": gap[1:].mean(axis=0)},
        index=kept["trial"],
    )
    return Neural(person, draws, variants, curves)


def auroc_of_trials(
    person: PersonTask, trials: pd.DataFrame, features: Sequence[str], label: str, settings: Settings
) -> float:
    """Of a decoder that is trained and tested on these trials alone. NaN if they do not suffice."""
    kept = trials[(trials["rejected"] == "") & trials[label].notna()]
    own = [feature for feature in features if kept[feature].notna().all()]
    decoders = _decoders(person, kept[own], 0, settings)
    return np.nan if not own or decoders.obstacle(kept[label]) else decoders.auroc(kept[label], own)


def gap_of_noise(person: PersonTask, n_draws: int, settings: Settings) -> Floats | None:
    """The neural gap when the features are random numbers. Shape (draws, trials)."""
    rated = person.trials[person.trials["expectation"].notna()]
    noise = generator("noise", settings.seed, person.subject, person.task).normal(size=(len(rated), _NOISE_FEATURES))
    decoders = _decoders(person, pd.DataFrame(noise), n_draws - 1, settings)
    labels = rated["feedback"], rated["expectation"]
    if any(map(decoders.obstacle, labels)):
        return None
    return metrics.gap(*(decoders.fit(column).probability for column in labels))


def dominance(gap: Floats) -> Floats:
    """The share of the area between the decoders that lies on feedback's side. Shape (..., trials) -> (...)."""
    area = np.abs(gap).mean(axis=-1)
    return np.divide(metrics.aug_norm(gap), area, out=np.full(np.shape(area), 0.5), where=area > 0)


def summaries(gap: Floats, n_blocks: int) -> dict[str, Floats]:
    """Shape (draws, trials) -> (draws,) each."""
    early, _, late = np.array_split(gap, 3, axis=-1)
    parts = {"neural": gap, "odd": gap[:, 0::2], "even": gap[:, 1::2], "early": early, "late": late}
    found = {f"{name}_aug_pos": metrics.aug_norm(part) for name, part in parts.items()}
    found["dominance"] = dominance(gap)
    if gap.shape[-1] >= n_blocks:
        blocks = [block.mean(axis=-1) for block in np.array_split(gap, n_blocks, axis=-1)]
        found |= {f"block_{number}": block for number, block in enumerate(blocks, 1)}
        found["decline"] = blocks[0] - blocks[-1]
    return found


def smoothed_correlation(first: Floats, second: Floats, window: int, n_shifts: int, rng: np.random.Generator) -> Floats:
    """Pearson's r of two smoothed series, then the same with `second` rotated by random amounts.

    Rotating keeps each series' autocorrelation, which smoothing makes large and a shuffle would destroy.
    """
    n_trials = len(first)
    if n_trials < 3 * window or np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.full(1 + n_shifts, np.nan)
    shifts = np.append(0, rng.integers(window, n_trials - window + 1, n_shifts))
    rotated = second[(np.arange(n_trials) + shifts[:, None]) % n_trials]
    smooth_first, smooth_second = (
        metrics.trailing_mean(series, window)[..., window - 1 :] for series in (first, rotated)
    )
    return pearsonr(smooth_first[None], smooth_second, axis=-1).statistic


def _decoders(person: PersonTask, features: pd.DataFrame, permutations: int, settings: Settings) -> _Decoders:
    seed = (settings.seed, person.subject, person.task)
    return _Decoders(features, trial_orders(len(features), permutations, generator("orders", *seed)), seed, settings)


def _variants(decoders: _Decoders, labels: pd.DataFrame, person: PersonTask) -> dict[tuple[str, str], float]:
    """AUROC with one region's features alone, and of the HMM's label at other switch probabilities."""
    features, settings = list(decoders.features), decoders.settings
    variants = {
        (str(name), region): decoders.auroc(column, columns)
        for name, column in labels.items()
        for region, columns in REGIONS.items()
        if set(columns) <= set(features)
    }
    trials = person.trials
    for switch in settings.hmm_switch_sweep if person.has_choices else ():
        correct = hmm_correct(trials["choice"], trials["feedback"], validity=settings.hmm_validity, switch=switch)
        column = pd.Series(correct, index=trials.index)[labels.index]
        if not decoders.obstacle(column):
            variants["hmm", f"{switch:g}"] = decoders.auroc(column, features)
    return variants
