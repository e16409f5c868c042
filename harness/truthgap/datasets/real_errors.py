"""Tables that people or rules mislabelled, each with its source's own reference labels.

`truthgap data fetch real_errors` gets the files as they were published. A function here turns one source's files into
features, `label` and `true_label`. It keeps no other column, since many give the truth away.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from truthgap.base.errors import Note, UserError, setting
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset, dataset_from_table
from truthgap.datasets.manifest import read_manifest
from truthgap.tables import Table, read_table

DOWNLOAD = "real_errors"


def _labelled(features: pd.DataFrame, given: pd.Series, true: pd.Series) -> pd.DataFrame:
    labels = pd.DataFrame({"label": given, "true_label": true}).astype(str)
    return features.join(labels).reset_index(drop=True)


def _music(folder: Path) -> pd.DataFrame:
    clips = pd.read_csv(folder / "music_genre_gold.csv", index_col="id")
    first_votes = pd.read_csv(folder / "mturk_answers.csv").groupby("Input.song")["Answer.pred_label"].first()
    return _labelled(clips.filter(like="feature"), first_votes[clips.index], clips["class"])


def _movies(folder: Path) -> pd.DataFrame:
    crowd, gold = (pd.read_csv(folder / name) for name in ("MV_train.csv", "gold_train.csv"))
    return _labelled(crowd[["text"]], crowd["crowd_label"], gold["gold_label"])


def _hausa(folder: Path) -> pd.DataFrame:
    noisy, clean = (pd.read_csv(folder / f"train_clean{end}.tsv", sep="\t") for end in ("_noisy_labels", ""))
    return _labelled(clean[["news_title"]], noisy["label"], clean["label"])


def _leaves(folder: Path) -> pd.DataFrame:
    leaves = read_table(folder / "leaves6.arff").cells.astype(float)
    votes = pd.read_csv(folder / "leaves6.response.txt", sep="\t", names=["worker", "leaf", "vote"])
    # The leaves keep their numbers from a larger collection, and the table lists them in that order.
    first_votes = votes.groupby("leaf")["vote"].first().set_axis(leaves.index)
    return _labelled(leaves.drop(columns="class"), first_votes, leaves["class"].astype(int))


def _triage(folder: Path) -> pd.DataFrame:
    # The last two are a spreadsheet's marks of a missing value.
    visits = pd.read_csv(folder / "data.csv", sep=";", encoding="latin-1", na_values=["??", "#BOÞ!"])
    return _labelled(visits.loc[:, "Group":"Saturation"], visits["KTAS_RN"], visits["KTAS_expert"])


def _defects(folder: Path) -> pd.DataFrame:
    files = pd.read_csv(folder / "derby-10.2.1.6.csv")
    return _labelled(files.iloc[:, 1:66], files["HeuBug"], files["RealBug"])


def _commits(folder: Path) -> pd.DataFrame:
    commits = pd.read_csv(folder / "activemq.csv")
    return _labelled(commits.loc[:, "ns":], commits["buggy_B2"], commits["buggy_RA"])


def _appendicitis(folder: Path) -> pd.DataFrame:
    cases = pd.read_excel(folder / "app_data.xlsx", sheet_name="All cases", engine="calamine")
    labels = ["Diagnosis_Presumptive", "Diagnosis"]
    cases = cases.loc[:, cases.notna().mean() >= 0.5]
    cases = cases[cases[labels].isin(["appendicitis", "no appendicitis"]).all(axis=1)]
    known_later = ["Length_of_Stay", "Management", "Severity", "US_Number"]
    return _labelled(cases.drop(columns=[*labels, *known_later]), cases[labels[0]], cases[labels[1]])


def _mammographic(folder: Path) -> pd.DataFrame:
    masses = pd.read_csv(folder / "mammographic_masses.data", na_values="?", skipinitialspace=True)
    masses = masses[masses["BI-RADS assessment"].between(1, 6)]
    is_suspect = (masses["BI-RADS assessment"] >= 5).astype(int)
    return _labelled(masses[["Age", "Shape", "Margin", "Density"]], is_suspect, masses["Severity"])


def _agnews(folder: Path) -> pd.DataFrame:
    news = pd.read_csv(folder / "samples10000valMed.csv")
    return _labelled(news[["text"]], news["label"], news["gt"])


_TREC_CLASSES = {"ABBR": "ABBREVIATION", "DESC": "DESCRIPTION", "ENTY": "ENTITY"}
_TREC_CLASSES |= {"HUM": "HUMAN", "LOC": "LOCATION", "NUM": "NUMERIC"}


def _trec(folder: Path) -> pd.DataFrame:
    """A question's label is the majority of the rules that match it. One with no majority is left out."""
    rules = pd.read_csv(folder / "rule.txt", sep="\t", header=None, quoting=csv.QUOTE_NONE, encoding="latin-1")
    patterns = [(name, re.compile(pattern)) for name, pattern in zip(rules[0], rules[1], strict=True)]
    rows = []
    for line in (folder / "train.txt").read_text(encoding="latin-1").strip().split("\n"):
        true, _, question = line.strip().partition(":")
        votes = Counter(name for name, pattern in patterns if pattern.search(question.lower())).most_common(2)
        if votes and (len(votes) == 1 or votes[0][1] > votes[1][1]):
            rows.append((question, votes[0][0], _TREC_CLASSES[true]))
    return pd.DataFrame(rows, columns=["text", "label", "true_label"]).drop_duplicates("text", ignore_index=True)


def _media_bias(folder: Path) -> pd.DataFrame:
    def labels(name: str) -> pd.Series:
        sentences = pd.read_excel(folder / f"final_labels_{name}.xlsx", engine="calamine")
        by_text = sentences.assign(text=sentences["text"].str.strip()).drop_duplicates("text").set_index("text")
        return by_text.loc[by_text["label_bias"] != "No agreement", "label_bias"]

    both = pd.concat({"label": labels("MBIC"), "true_label": labels("SG1")}, axis=1, join="inner")
    return both.reset_index()


def _medical_cause(folder: Path) -> pd.DataFrame:
    sentences = pd.read_csv(folder / "ground_truth_cause.csv")
    sentences = sentences[sentences[["baseline", "test_partition"]].isin([1, -1]).all(axis=1)]
    given, true = (sentences[name].astype(int) for name in ("baseline", "test_partition"))
    return _labelled(sentences[["sentence"]], given, true)


@dataclass(frozen=True)
class RealErrors:
    read: Callable[[Path], pd.DataFrame]
    given_by: str  # who or what made the errors
    types: Mapping[str, str] = field(default_factory=dict)


_TEXT = {"text": "text"}
_TRIAGE_CODES = dict.fromkeys(("Group", "Sex", "Arrival mode", "Injury", "Pain"), "nominal")
TABLES = {
    "agnews": RealErrors(_agnews, "a crowd's majority", _TEXT),
    "appendicitis": RealErrors(_appendicitis, "a clinician's first diagnosis"),
    "commits": RealErrors(_commits, "a rule"),
    "defects": RealErrors(_defects, "a rule"),
    "hausa": RealErrors(_hausa, "keyword rules", {"news_title": "text"}),
    "leaves": RealErrors(_leaves, "one crowd vote"),
    "mammographic": RealErrors(_mammographic, "a radiologist's rating", {"Shape": "nominal", "Margin": "nominal"}),
    "media_bias": RealErrors(_media_bias, "a crowd's majority", _TEXT),
    "medical_cause": RealErrors(_medical_cause, "distant supervision", {"sentence": "text"}),
    "movies": RealErrors(_movies, "a crowd's majority", _TEXT),
    "music": RealErrors(_music, "one crowd vote"),
    "trec": RealErrors(_trec, "keyword rules", _TEXT),
    "triage": RealErrors(_triage, "a nurse's rating", _TRIAGE_CODES),
}


def read_real_errors(name: str, access: DataAccess) -> pd.DataFrame:
    """One of `TABLES`, from the mirror or the cache."""
    folder = access.local(f"{read_manifest(DOWNLOAD).folder}/{name}")
    remedy = f"Run `truthgap data fetch {DOWNLOAD}`, or name a mirror with {setting('data')}."
    if folder is None:
        raise UserError(f"The tables with real errors do not come with truthgap. {remedy}", "missing_file")
    try:
        return TABLES[name].read(folder)
    except (OSError, LookupError, ValueError, TypeError) as error:
        raise UserError(f"{folder} is not as it was published ({error!s:.100}). {remedy}", "damaged_file") from None


def load_real_errors(name: str, access: DataAccess, max_rows: int | None) -> Dataset:
    known, source = TABLES[name], f"real:{name}"
    table = Table(source, read_real_errors(name, access))
    dataset = dataset_from_table(
        table, "label", name=name, source=source, max_rows=max_rows, true_label="true_label", types=known.types
    )
    note = Note(f"Its given labels come from {known.given_by}.", "label_errors", kind=known.given_by)
    return replace(dataset, notes=(note, *dataset.notes))
