import shutil

import numpy as np
import pandas as pd
import pytest
from refusals import refused

from truthgap.analyses.reversal.data import inputs_at_hand, read_sources
from truthgap.analyses.reversal.settings import Settings
from truthgap.base.errors import UserError
from truthgap.datasets.access import DataAccess


@pytest.fixture
def read(tmp_path):
    def read(frame, **settings):
        frame.to_csv(tmp_path / "trials.csv", index=False)
        (source,) = read_sources(tmp_path / "trials.csv", Settings(**settings))
        return source

    return read


def recoded(frame, **codes):
    return frame.assign(**{column: frame[column].map(dict(enumerate(words))) for column, words in codes.items()})


def assert_holds(source, trials):
    assert np.concatenate([p.correct for p in source.people]).tolist() == (trials.choice == trials.best).tolist()
    assert np.concatenate([p.reward for p in source.people]).tolist() == trials.reward.tolist()
    assert [p.reversals.tolist() for p in source.people] == [[20, 40]] * 4


@pytest.mark.parametrize(
    "codes",
    [
        {"choice": (1, 2), "best": (1.0, 2.0), "reward": (-1, "+1")},
        {"choice": (-1, 1), "best": (-1, "+1"), "reward": (False, True)},
        {"choice": ("left", "right"), "best": ("Left ", "RIGHT"), "reward": ("Loss", "Win")},
        {"reward": ("no_reward", "reward")},
        {"reward": ("none", "win")},
        {"reward": (0, 10)},
    ],
)
def test_evident_codings_give_the_same_trials(read, trials, codes):
    assert_holds(read(recoded(trials, **codes)), trials)


def test_missed_trials_are_counted_whether_blank_worded_or_coded(read, trials):
    frame = trials.astype({"choice": object})
    frame.loc[[3, 4, 5], "choice"] = [None, "Too slow", 9]
    with pytest.raises(UserError, match=r"line 7.*`missed=9`"):
        read(frame)
    source = read(frame, codes={"missed": 9})
    assert [p.n_missed for p in source.people] == [3, 0, 0, 0]
    assert "Left out missed trials: 3 of 240." in source.notes


def test_a_dash_among_outcomes_is_a_missing_one_but_blanks_for_every_loss_get_a_question(read, trials):
    frame = trials.astype({"reward": object})
    frame.loc[3, "reward"] = "-"
    assert [len(p.reward) for p in read(frame).people] == [59, 60, 60, 60]
    assert_holds(read(recoded(trials, reward="-+"), codes={"rewarded": "+"}), trials)
    with refused("ambiguous_codes"):
        read(recoded(trials, reward=(None, "win")))


def test_a_mistyped_best_option_is_not_taken_for_two_reversals(read, trials):
    frame = recoded(trials, choice=("left", "right"), best=("left", "right"))
    frame.loc[10, "best"] = "lfet"
    with pytest.raises(UserError, match=r'line 12.*nobody ever chose "lfet"'):
        read(frame)


def test_rows_are_put_in_trial_order(read, trials):
    assert_holds(read(trials.sample(frac=1, random_state=0)), trials)


def test_a_missing_column_is_named_with_the_nearest_and_its_flag(read, trials):
    with pytest.raises(UserError, match=r'no column "reward". Did you mean "rewrd"\?.*`reward`'):
        read(trials.rename(columns={"reward": "rewrd"}))
    with pytest.raises(UserError, match="`subject`"):
        read(trials.drop(columns=["subject", "trial"]))


def test_a_mapping_file_renames_and_recodes_and_flags_override_it(read, trials, tmp_path):
    (tmp_path / "lab.yaml").write_text("columns: {subject: who, reward: wrong}\ncodes: {rewarded: 2}\n")
    frame = recoded(trials, reward=(1, 2)).rename(columns={"subject": "who", "reward": "fb"})
    assert_holds(read(frame, mapping=str(tmp_path / "lab.yaml"), columns={"reward": "fb"}), trials)


def test_a_folder_has_a_file_a_person_and_ages_beside_them(trials, tmp_path):
    for subject, own in trials.groupby("subject"):
        own.drop(columns="subject").to_csv(tmp_path / f"{subject}.csv", index=False)
    (tmp_path / "people.csv").write_text("participant,age\ns1,9\ns2,30\ns3,999\n")
    (tmp_path / "stimuli.csv").write_text("name,colour\nleft,red\n")
    (source,) = read_sources(tmp_path, Settings())
    assert_holds(source, trials)
    assert np.nan_to_num([p.age for p in source.people]).tolist() == [9, 30, 0, 0]
    assert all(any(word in note for note in source.notes) for word in ("stimuli.csv", "999", "s3, s4"))
    shutil.copy(tmp_path / "s1.csv", tmp_path / "s1 copy.csv")
    with refused("repeated_file"):
        read_sources(tmp_path, Settings())


def test_public_data_is_recognised_by_its_trials_not_its_format(shared_data, tmp_path):
    folder = shutil.copytree(shared_data / "prl/eckstein2022", tmp_path / "renamed", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / "ages.csv").write_text("ID,PreciseYrs\n11,9.5\n")
    (source,) = read_sources(folder, Settings())
    assert (source.name, source.basis, source.people[0].age) == ("eckstein2022", "subset", 9.5)
    changed = pd.read_csv(folder / "PS_11.csv")
    changed.loc[0, "reward"] = 1 - changed.reward[0]
    changed.to_csv(folder / "PS_11.csv", index=False)
    (source,) = read_sources(folder, Settings())
    assert (source.name, source.basis) == ("renamed", "own")


def test_a_fetched_whole_is_preferred_to_the_part_in_a_mirror(tmp_path):
    for root, n_files in (("mirror", 1), ("cache", 2)):
        (tmp_path / root / "prl/eckstein2022").mkdir(parents=True)
        for n in range(n_files):
            (tmp_path / root / f"prl/eckstein2022/PS_{n}.csv").touch()
    access = DataAccess(tmp_path / "mirror", tmp_path / "cache", offline=True)
    assert inputs_at_hand(access) == [tmp_path / "cache/prl/eckstein2022"]
