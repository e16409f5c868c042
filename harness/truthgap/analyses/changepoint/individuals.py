"""A row a person, and how people's traits carry over from one task to the other."""

from collections.abc import Sequence

import pandas as pd

from truthgap.analyses.changepoint.measuring import Measures
from truthgap.stats import Correlation, pearson

# The key of each trait that is compared between the tasks, and its name for readers.
TRAITS = {
    "update_frequency": "update frequency",
    "cpp_weight": "weight of change-point probability",
    "uncertainty_weight": "weight of prior uncertainty",
    "learning_rate": "mean learning rate",
}


def people_table(tasks: Sequence[Measures]) -> pd.DataFrame:
    return pd.concat([_people(measures) for measures in tasks], ignore_index=True)


def _people(measures: Measures) -> pd.DataFrame:
    weights, gap = measures.people.weights, measures.gaps["people"]
    return pd.DataFrame(
        {
            "subject": measures.sessions.subjects,
            "task": measures.name,
            "n_sessions": [rows.stop - rows.start for rows in measures.sessions.rows_by_person],
            "r": measures.r,
            "learning_rate": measures.people.mean_rate,
            "rise": measures.people.rise,
            "cpp_weight": weights.cpp,
            "uncertainty_weight": weights.uncertainty,
            "interaction_weight": weights.interaction,
            "update_frequency": measures.update_frequency,
            "gap_aug_pos": gap.aug_pos_by_person,
            "gap_mean_excess": gap.excess_by_person,
        }
    )


def paired(people: pd.DataFrame, trait: str) -> tuple[pd.Series, pd.Series]:
    """A trait in the magnitude and in the probability task, by person; NaN for a task not played."""
    wide = people.pivot(index="subject", columns="task", values=trait).reindex(columns=["magnitude", "probability"])
    return wide.magnitude, wide.probability


def between_tasks(people: pd.DataFrame, trait: str, *, partial: bool = False) -> Correlation:
    """If `partial`, given each person's mean update frequency: whoever seldom moves has small weights in both tasks."""
    in_magnitude, in_probability = paired(people, "update_frequency")
    return pearson(*paired(people, trait), *([(in_magnitude + in_probability) / 2] if partial else []))
