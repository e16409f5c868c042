"""Expected values are the paper's, or those that the data's own READMEs give."""

import shutil

import pytest

import truthgap
from eeg.making import CHANNELS, neural_values, read
from truthgap import stats
from truthgap.analyses.claims import judge
from truthgap.analyses.eeg.events import markers
from truthgap.analyses.eeg.recordings import find_recordings, open_recording
from truthgap.analyses.eeg.settings import read_mapping
from truthgap.analyses.eeg.simulated import Effects, lay_signals_over
from truthgap.analyses.study import read_study

STUDY = read_study("eeg")
QUICK = {"permutations": 49, "workers": 1}


def mapping(positive, negative=("none",), **channels):
    return {"tasks": {"task": {"positive": positive, "negative": negative}}, "channels": channels}


@pytest.fixture(scope="module")
def events_only(shared_data):
    return truthgap.analyze("eeg", data=shared_data)


@pytest.mark.parametrize(
    ("task", "counts", "commitment", "t", "learning_rate", "noise"),
    [
        ("reward", [7000, 4220, 4763], 0.567, 16.6, 0.439, 0.041),
        ("punishment", [7000, 4234, 4187], 0.628, 19.6, 0.431, 0.082),
    ],
)
def test_behaviour_of_ds004295(events_only, task, counts, commitment, t, learning_rate, noise):
    values = {key.removeprefix(f"{task}."): value for key, value in events_only.values.items()}
    assert [values["n_trials"], values["n_positive_feedback"], values["n_positive_expectation"]] == counts
    assert (round(values["commitment_mean"], 3), round(values["commitment_t"], 1)) == (commitment, t)
    assert (round(values["learning_rate_mean"], 3), values["learning_n"]) == (learning_rate, 23)
    assert values["win_stay_in_events"] == pytest.approx(0.5, abs=0.02)
    assert values["noise_aug_pos"] == pytest.approx(noise, abs=0.003)
    assert values["hmm_validation_p"] > 0.05
    assert [values[key] for key in ("feedback_auroc", "neural_aug_pos", "neural_aug_pos_null")] == [None] * 3


def test_events_alone_settle_behaviour_and_leave_the_neural_claims_open(events_only):
    outcomes = {v.claim.result: v.outcome for v in judge(STUDY.claims, [events_only], STUDY.needs)}
    assert events_only.basis == "paper"
    assert list(events_only.tables["quality_exclusions"].frame["Subject"]) == ["s5"]
    assert outcomes["reward.commitment_mean"] == outcomes["punishment.decay_mean"] == "restated"
    neural = ("auroc", "neural", "domina", "rho", "scalp", "amplification", "trial_r", "decline", "split", "least_p")
    assert {outcome for key, outcome in outcomes.items() if any(word in key for word in neural)} == {"needs data"}


def test_some_of_the_people_are_a_subset(shared_data, tmp_path):
    assert read(shared_data / "ds004295", tmp_path, mapping="ds004295", subjects=["s1", "s2"]).basis == "subset"


def test_eeglab_tutorial_has_the_amplitudes_of_its_readme(shared_data, tmp_path):
    file = shared_data / "eeg-samples" / "eeglab-tutorial" / "eeglab_data.set"
    for site, window, mean, t in (
        ("Pz", [0.4, 0.5], 4.03, 5.3),
        ("Pz", [0.25, 0.45], 0.61, 0.8),
        ("Fz", [0.25, 0.45], 9.14, 8.8),
    ):
        sample = read(
            file, tmp_path, mapping=mapping(["square"], theta=["Fz"], p300=[site]), signal={"p300_window": window}
        )
        test = stats.one_sample(sample.frame["p300"])
        assert (test.n, len(sample.frame)) == (77, 80)
        assert (round(test.mean, 2), round(test.t, 1)) == (mean, t)
    (signals,) = sample.signals["eeglab_data"]
    erp = signals.erps[0, signals.channels.index("pz")]
    assert (round(signals.times[erp.argmax()], 2), round(erp.max(), 2)) == (0.43, 8.87)
    assert sample.basis == "own"


@pytest.mark.usefixtures("unrendered_figures")
def test_the_noisy_edf_keeps_two_epochs_and_says_why(shared_data):
    folder = shared_data / "eeg-samples" / "bci2000-motor"
    result = truthgap.analyze("eeg", folder, settings=QUICK | {"mapping": mapping(["T1", "T2"], ["T0"])})
    assert (result.values["task.n_epochs_kept"], result.values["task.n_trials"]) == (2, 38)
    assert "Only 2 of 38 epochs are kept; the commonest cause: over 150 µV" in result.notes[-1]


@pytest.mark.parametrize(
    ("name", "shape", "code", "count"),
    [
        ("test_raw_chanloc.set", (61, 128), "S 12", 1),
        ("test_raw_2021.set", (3, 128), "square", 4),
        ("test_raw_hdf5.set", (271, 1024), "none", 0),
        ("test_bdf_stim_channel.bdf", (4, 500), "1", 7),
        ("test.bdf", (17, 256), "none", 0),
        ("testbva.vhdr", (32, 200), "Stimulus/S  4", 12),
    ],
)
def test_files_of_other_programs_open_with_their_markers(shared_data, name, shape, code, count):
    (recording,) = find_recordings(shared_data / "eeg-samples" / "formats" / name)
    raw, _ = open_recording(recording.signals)
    assert (len(raw.ch_names), raw.info["sfreq"]) == shape
    assert markers(raw, recording.signals, read_mapping("plain")).codes.count(code) == count


def test_eeglabs_own_epochs_go_by_the_event_at_their_zero(shared_data, tmp_path):
    file = shared_data / "eeg-samples" / "formats" / "test_epochs.set"
    # The first holds S255 at 0 and S 8 after it, the second S 8 at 0, the third S255 at 0, the last S255 before 0.
    sample = read(file, tmp_path, mapping=mapping(["S255"], ["S 8"]))
    assert list(sample.frame["feedback"]) == [1, 0, 1]
    assert "p300 is left out: it needs epochs from 0.25 to 0.45 s" in sample.notes[-1]


@pytest.mark.usefixtures("unrendered_figures")
def test_real_reward_positivity_decodes_feedback(shared_data):
    result = truthgap.analyze("eeg", shared_data / "eeg-samples/reward-positivity-trials/trials.csv", settings=QUICK)
    values = {key.removeprefix("reward."): value for key, value in result.values.items()}
    assert round(values["rewp_230_by_feedback_difference"], 2) == 4.59
    assert round(values["rewp_230_by_feedback_t"], 1) == 8.2
    assert values["feedback_auroc"] > 0.55
    assert values["feedback_auroc_p"] == 1 / 50
    assert (values["neural_aug_pos"], result.basis) == (None, "own")


def over_real_events(shared_data, folder, effects, subjects):
    root = shared_data / "ds004295"
    arguments = {"subjects": subjects, "channels": CHANNELS, "rate": 64}
    return lay_signals_over(root, folder / "simulated", read_mapping("ds004295"), effects, **arguments)


@pytest.mark.usefixtures("unrendered_figures")
def test_an_effect_over_the_real_events_is_found_at_its_electrode_and_band(shared_data, tmp_path):
    root = over_real_events(shared_data, tmp_path, Effects(theta=25, positivity=14), ["s1", "s7"])
    # Even under the real description, the recordings' own mark keeps them from counting.
    shutil.copyfile(shared_data / "ds004295" / "dataset_description.json", root / "dataset_description.json")
    result = truthgap.analyze("eeg", root, settings=QUICK)
    assert result.basis == "simulated"
    for task in ("reward", "punishment"):
        values = {key.removeprefix(f"{task}."): value for key, value in result.values.items()}
        assert values["feedback_auroc_p"] == values["neural_aug_pos_p"] == 1 / 50
        assert values["scalp_peak"] == "FCz"
        assert values["scalp_difference"] > 0
        assert values["theta_by_feedback_z"] < -0.5
        assert abs(values["beta_by_feedback_z"]) < 0.25
        assert values["feedback_auroc_frontal"] > values["feedback_auroc_posterior"] + 0.1


def test_noise_over_the_real_events_has_a_gap_but_no_excess(shared_data, tmp_path):
    root = over_real_events(shared_data, tmp_path, Effects(), ["s1", "s2", "s3", "s4"])
    values = neural_values(read(root, tmp_path, mapping="ds004295"))
    assert values["reward.neural_aug_pos"] + values["punishment.neural_aug_pos"] > 0.04
    for task in ("reward", "punishment"):
        assert values[f"{task}.neural_aug_pos_excess"] == pytest.approx(0, abs=0.01)
        assert values[f"{task}.feedback_auroc"] == pytest.approx(0.5, abs=0.07)  # under 3 standard errors
