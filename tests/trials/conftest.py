import pandas as pd
import pytest

from truthgap.analyses.reversal.data import read_sources, simulated_source
from truthgap.analyses.reversal.settings import Settings


@pytest.fixture(scope="session")
def shared_trials():
    people = simulated_source(6, 80).people
    parts = [
        pd.DataFrame(
            {"subject": f"p{n}", "trial": range(1, 81), "choice": p.choice, "best": p.best, "reward": p.reward}
        )
        for n, p in enumerate(people, 1)
    ]
    return pd.concat(parts, ignore_index=True).astype({"reward": int})


@pytest.fixture
def clean(shared_trials):
    """Six simulated learners with 80 trials, and a reversal after every 20."""
    return shared_trials.copy()


@pytest.fixture
def save(tmp_path):
    """Write a table as `trials.csv`, or tables by their names, and return what to analyse."""

    def save(tables):
        if isinstance(tables, pd.DataFrame):
            return save({"trials.csv": tables}) / "trials.csv"
        for name, table in tables.items():
            (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            table.to_csv(tmp_path / "data" / name, index=False, sep="\t" if name.endswith(".tsv") else ",")
        return tmp_path / "data"

    return save


@pytest.fixture
def read(save):
    def read(tables, **settings):
        (source,) = read_sources(
            save(tables) if isinstance(tables, pd.DataFrame | dict) else tables, Settings(**settings)
        )
        return source

    return read


@pytest.fixture(scope="session")
def assert_clean(shared_trials):
    def assert_clean(source):
        assert len(source.people) == 6
        for person, (_, own) in zip(source.people, shared_trials.groupby("subject"), strict=True):
            assert person.correct.tolist() == (own.choice == own.best).tolist()
            assert person.reward.tolist() == own.reward.tolist()
            assert (person.reversals.tolist(), person.n_missed) == ([20, 40, 60], 0)

    return assert_clean
