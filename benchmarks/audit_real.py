"""Thirteen public tables with real label errors, from their files as published. docs/audit-method.md lists them."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from truthgap.datasets.access import data_access
from truthgap.tables import read_table

Labelled = tuple[pd.DataFrame, pd.Series, pd.Series]  # features, given labels, true labels


def real_noise(name: str) -> Path:
    mirror = data_access().mirror
    if mirror is None:
        raise SystemExit("Set TRUTHGAP_DATA to a folder that holds real-noise/. docs/audit-method.md describes it.")
    return mirror / "real-noise" / name


def _source(name: str) -> Path:
    return real_noise("sources") / name


def _nominal(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return table.assign(**{name: table[name].map("level {:g}".format, na_action="ignore") for name in columns})


def _ready(name: str) -> Labelled:
    table = pd.read_csv(real_noise(f"{name}.csv")).drop(columns="item", errors="ignore")
    return table.drop(columns=["label", "true_label"]), table["label"], table["true_label"]


def leaves() -> Labelled:
    table = read_table(_source("leaves/leaves6.arff")).cells.astype(float)
    votes = pd.read_csv(_source("leaves/leaves6.response.txt"), sep="\t", names=["worker", "leaf", "label"])
    return table.drop(columns="class"), votes.groupby("leaf")["label"].first(), table["class"].astype(int)


def triage() -> Labelled:
    table = pd.read_csv(_source("triage/data.csv"), sep=";", encoding="latin-1")
    features = table.loc[:, "Group":"Saturation"].apply(pd.to_numeric, errors="coerce")
    features = _nominal(features, ["Group", "Sex", "Arrival mode", "Injury", "Pain"])
    return features.assign(Chief_complain=table["Chief_complain"]), table["KTAS_RN"], table["KTAS_expert"]


def defects() -> Labelled:
    table = pd.read_csv(_source("defects/derby-10.2.1.6.csv"))
    return table.iloc[:, 1:66], table["HeuBug"], table["RealBug"]


def commits() -> Labelled:
    table = pd.read_csv(_source("commits/activemq.csv"))
    return table.loc[:, "ns":], table["buggy_B2"], table["buggy_RA"]


def appendicitis() -> Labelled:
    labels = ["Diagnosis_Presumptive", "Diagnosis"]
    table = pd.read_excel(_source("appendicitis/app_data.xlsx"), "All cases", engine="calamine")
    table = table[table[labels].isin(["appendicitis", "no appendicitis"]).all(axis=1)]
    features = table.drop(columns=[*labels, "Length_of_Stay", "Management", "Severity", "US_Number"])
    return features.loc[:, features.notna().mean() >= 0.5], table[labels[0]], table[labels[1]]


def mammographic() -> Labelled:
    table = pd.read_csv(_source("mammographic/mammographic_masses.data"), na_values="?", skipinitialspace=True)
    table = table[table["BI-RADS assessment"].between(1, 6)]
    features = _nominal(table[["Age", "Density", "Shape", "Margin"]], ["Shape", "Margin"])
    return features, (table["BI-RADS assessment"] >= 5).astype(int), table["Severity"]


def agnews() -> Labelled:
    table = pd.read_csv(_source("agnews/samples10000valMed.csv"))
    return table[["text"]], table["label"], table["gt"]


def trec() -> Labelled:
    """The given label is the majority of the rules that match a question."""
    classes = {"ABBREVIATION": "ABBR", "DESCRIPTION": "DESC", "ENTITY": "ENTY"}
    rules = [line.split("\t") for line in _source("trec/rule.txt").read_text("latin-1").splitlines()]
    rows = []
    for line in _source("trec/train.txt").read_text("latin-1").splitlines():
        true, _, text = line.partition(":")
        matched = [classes.get(name, name[:3]) for name, pattern, *_ in rules if re.search(pattern, text.lower())]
        votes = Counter(matched).most_common(2)
        if len(votes) == 1 or (votes and votes[0][1] > votes[1][1]):
            rows.append((text, votes[0][0], true))
    table = pd.DataFrame(rows, columns=["text", "given", "true"]).drop_duplicates("text")
    return table[["text"]], table["given"], table["true"]


def media_bias() -> Labelled:
    labels = {}
    for name in ("MBIC", "SG1"):
        table = pd.read_excel(_source(f"media_bias/final_labels_{name}.xlsx"), engine="calamine")
        table = table.assign(text=table["text"].str.strip()).drop_duplicates("text")
        labels[name] = table.set_index("text")["label_bias"]
    table = pd.DataFrame(labels).replace("No agreement", None).dropna().reset_index()
    return table[["text"]], table["MBIC"], table["SG1"]


def medical_cause() -> Labelled:
    table = pd.read_csv(_source("medical_cause/ground_truth_cause.csv"))
    table = table[table[["baseline", "test_partition"]].isin([1, -1]).all(axis=1)]
    return pd.DataFrame({"text": table["sentence"]}), table["baseline"], table["test_partition"].astype(int)


_BUILT = (leaves, triage, defects, commits, appendicitis, mammographic, agnews, trec, media_bias, medical_cause)
TABLES: dict[str, Callable[[], Labelled]] = {
    "music": lambda: _ready("music"),
    "movies": lambda: _ready("movies"),
    "hausa": lambda: _ready("hausa"),
    **{load.__name__: load for load in _BUILT},
}
