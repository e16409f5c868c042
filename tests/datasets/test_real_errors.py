import pytest
from refusals import refused

from truthgap.datasets.access import data_access
from truthgap.datasets.manifest import read_manifest
from truthgap.datasets.real_errors import TABLES, read_real_errors

# Rows, features, classes and the percentage of wrong labels, from a separate reading of the sources.
COUNTED = {
    "agnews": (10_000, 1, 4, 19.8),
    "appendicitis": (760, 34, 2, 30.7),
    "commits": (7753, 14, 2, 11.5),
    "defects": (1963, 65, 2, 29.0),
    "hausa": (2045, 1, 5, 50.4),
    "leaves": (384, 64, 6, 44.5),
    "mammographic": (954, 4, 2, 17.8),
    "media_bias": (1408, 1, 2, 22.7),
    "medical_cause": (929, 1, 2, 21.6),
    "movies": (1200, 1, 3, 20.4),
    "music": (700, 124, 10, 26.3),
    "trec": (3981, 1, 6, 43.1),
    "triage": (1267, 16, 5, 14.7),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_has_the_rows_and_errors_that_were_counted(name, shared_data):
    table = read_real_errors(name, data_access(shared_data))
    wrong = round(100 * (table["label"] != table["true_label"]).mean(), 1)
    assert (len(table), table.shape[1] - 2, table["true_label"].nunique(), wrong) == COUNTED[name]


def test_every_table_has_pinned_files_and_one_that_is_missing_or_changed_is_refused(tmp_path):
    files = read_manifest("real_errors").urls
    assert {file.file.partition("/")[0] for file in files if file.checksum and file.size} == set(TABLES)
    with refused("missing_file"):
        read_real_errors("commits", data_access(tmp_path))
    (tmp_path / "real-noise/sources/commits").mkdir(parents=True)
    (tmp_path / "real-noise/sources/commits/activemq.csv").write_text("<html>Not found</html>")
    with refused("damaged_file"):
        read_real_errors("commits", data_access(tmp_path))
