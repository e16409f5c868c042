"""The figures of behaviour, of the decoders and of the neural gap."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from truthgap import metrics, stats
from truthgap.analyses.eeg.measures import Floats, Neural, PersonTask, hmm_posterior
from truthgap.analyses.eeg.neural import LABELS, feature_effects, get_draws, task_colors, with_gap
from truthgap.analyses.eeg.settings import Settings
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    band,
    legend,
    literal,
    name_columns,
    panels,
    shade_gap,
    zero_line,
)

_MAX_FEATURES_DRAWN = 8


def smoothed_by_trial(people: Sequence[Neural], column: str, window: int) -> tuple[Floats, Floats]:
    """Trial numbers, and each person's trailing mean at them, bridged over rejected trials."""
    curves = [one.curves[column] for one in people if one.curves is not None]
    trials = np.arange(1.0, max(curve.index.max() for curve in curves) + 1)
    smooth = [np.interp(trials, c.index, metrics.trailing_mean(c, window), np.nan, np.nan) for c in curves]
    return trials, np.array(smooth)


def behaviour_figure(by_task: dict[str, list[PersonTask]]) -> Figure:
    axes = panels(2)
    for position, (task, color) in enumerate(task_colors(by_task).items()):
        people = by_task[task]
        _strip(axes[0], position, [person.commitment for person in people], color, within=stats.SIGNED_SHARE)
        shifts, stays = [person.lose_shift for person in people], [person.win_stay for person in people]
        axes[1].scatter(1 - np.array(shifts), stays, s=16, color=color, alpha=0.7, linewidths=0, label=literal(task))
    name_columns(axes[0], by_task)
    axes[0].set(title="Commitment", ylabel="Win-stay − lose-shift", xlim=(-0.7, len(by_task) - 0.3))
    zero_line(axes[0])
    axes[1].axline((0.7, 0.7), slope=1, color=NULL, linewidth=0.8, label="feedback makes no difference")
    axes[1].set(title="Staying", xlabel="Stays after negative feedback", ylabel="Stays after positive feedback")
    legend(axes[1])
    return Figure.of(axes, "A point is a person; black marks the mean and its 95% interval.")


def hmm_figure(person: PersonTask, settings: Settings) -> Figure:
    trials = person.trials
    posterior = hmm_posterior(
        trials["choice"], trials["feedback"], validity=settings.hmm_validity, switch=settings.hmm_switch
    )
    (ax,) = panels()
    ax.plot(trials["trial"], posterior, color=TRUTH, label="HMM: the second option is better")
    rated = trials[trials["expectation"].notna()]
    if len(rated):
        expects = metrics.trailing_mean(rated["expectation"], settings.smoothing)
        ax.plot(rated["trial"], expects, color=INK, linewidth=0.8, label="expects to be correct (smoothed)")
    ax.set(xlabel="Trial", ylabel="Probability", ylim=(-0.02, 1.02))
    legend(ax)
    return Figure.of(ax, f"Two of the truths for the first person, {person.subject}, in the {person.task} task.")


def decoder_figure(by_task: dict[str, list[Neural]], features: Sequence[str]) -> Figure:
    """How well each label is decoded, beside its null."""
    axes = panels(2)
    everyone = [one for people in by_task.values() for one in people]
    labels = [name for name in LABELS if len(get_draws(everyone, f"{name}_auroc"))]
    features = features[:_MAX_FEATURES_DRAWN]
    width = 0.8 / len(by_task)
    for index, (task, color) in enumerate(task_colors(by_task).items()):
        offset, people = (index + 0.5) * width - 0.4, by_task[task]
        for position, name in enumerate(labels):
            draws = get_draws(people, f"{name}_auroc")
            if len(draws):
                low, high = np.percentile(draws[:, 1:].mean(axis=0), [2.5, 97.5])
                axes[0].bar(position + offset, high - low, 0.9 * width, low, color=NULL, alpha=0.6, zorder=0)
                _strip(axes[0], position + offset, draws[:, 0], color, width / 2, within=stats.SHARE)
        for position, feature in enumerate(features):
            effects = feature_effects(people, feature, "feedback")[1]
            _strip(axes[1], position + offset, effects, color, width / 2, None if position else literal(task))
    axes[0].use_sticky_edges = False
    name_columns(axes[0], [LABELS[name] for name in labels])
    axes[0].set(title="Decoders", ylabel="Held-out AUROC")
    name_columns(axes[1], features)
    axes[1].set(title="Features", ylabel="Positive − negative feedback (SDs)")
    legend(axes[1])
    zero_line(axes[1])
    caption = "A point is a person, black the mean with its 95% interval, grey the middle 95% of the null's mean."
    return Figure.of(axes, caption)


def gap_figure(by_task: dict[str, list[Neural]], settings: Settings) -> Figure:
    """The two decoders' outputs over trials, and the gap between them."""
    shown = {task: people for task, everyone in by_task.items() if (people := with_gap(everyone))}
    axes = panels(3 * len(shown))
    for row, (task, people) in enumerate(shown.items()):
        course, blocks, units = axes[3 * row : 3 * row + 3]
        trials, feedback = smoothed_by_trial(people, "feedback", settings.smoothing)
        _, expectation = smoothed_by_trial(people, "expectation", settings.smoothing)
        band(course, trials, feedback, FEEDBACK, "feedback", within=stats.SHARE)
        band(course, trials, expectation, TRUTH, "expectation", within=stats.SHARE)
        shade_gap(course, trials, stats.mean_band(feedback)[0], stats.mean_band(expectation)[0])
        course.set(title=literal(f"{task}: decoders"), xlabel="Trial", ylabel="P(positive | EEG)")

        numbers = np.arange(1, settings.blocks + 1)
        by_block = np.array([get_draws(people, f"block_{number}") for number in numbers])
        if by_block.size:
            means = by_block[..., 0].T
            # People differ far more than blocks do, and their own level says nothing of a change.
            band(
                blocks,
                numbers,
                means - means.mean(axis=1, keepdims=True) + means.mean(),
                GAP,
                "data",
                marker="o",
                markersize=3,
            )
            blocks.plot(numbers, by_block[..., 1:].mean(axis=(1, 2)), "--", color=INK, linewidth=1, label="null")
            legend(blocks)
        blocks.xaxis.set_major_locator(MaxNLocator(integer=True))
        blocks.set(title="Over blocks", xlabel="Block", ylabel="Mean neural gap")

        aug = get_draws(people, "neural_aug_pos")
        aug, places = aug[aug[:, 0].argsort()], np.arange(1, len(aug) + 1)
        units.vlines(
            places, *np.percentile(aug[:, 1:], [2.5, 97.5], axis=1), color=NULL, linewidth=3, label="null, 95%"
        )
        units.scatter(places, aug[:, 0], s=12, color=GAP, zorder=3, label="data")
        units.xaxis.set_major_locator(MaxNLocator(integer=True))
        units.set(title="By person", xlabel="People, sorted", ylabel="Neural AUG_pos")
        legend(course)
        legend(units)
    caption = (
        f"The neural gap is the difference of the two decoders' probabilities (as trailing means of "
        f"{settings.smoothing} trials). Bands are 95% intervals over people, for blocks without each "
        "person's own level. The null permutes features across trials."
    )
    return Figure.of(axes, caption)


def _strip(
    ax: Axes,
    position: float,
    values: ArrayLike,
    color: str,
    width: float = 0.3,
    label: str | None = None,
    *,
    within: stats.Range = stats.ANY,
) -> None:
    """Each person as a point, with the mean and its interval."""
    points = np.asarray(values, dtype=float)
    spread = position + width * ((np.arange(len(points)) + 0.5) / max(len(points), 1) - 0.5)
    ax.scatter(spread, points, s=12, color=color, alpha=0.6, linewidths=0, label=label)
    mean = stats.mean_interval(points, within=within)
    ax.plot([position, position], [mean.low, mean.high], color=INK, linewidth=1.2)
    ax.plot(position, mean.value, "_", color=INK, markersize=9)
