import hashlib
import random

import pytest
import yaml
from downloads.servers import serving
from refusals import refused

from truthgap.base.config import builtin_names
from truthgap.base.errors import UserError
from truthgap.datasets.access import data_access
from truthgap.datasets.download import fetch, plan_fetch
from truthgap.datasets.manifest import read_manifest

LARGE = random.Random(0).randbytes(600_000)
AGES = "EcksteinEtAl_eLife2022_Demographics.csv"
BIDS = {
    "participants.tsv": b"participant_id\n",
    "sub-1/ses-01/eeg/sub-1_ses-01_task-PST_events.tsv": b"one",
    "sub-1/ses-01/eeg/sub-1_ses-01_task-PST_eeg.fdt": b"signals",
    "sub-10/ses-01/eeg/sub-10_ses-01_task-PST_events.tsv": b"ten",
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUTHGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def host(monkeypatch, cache):
    monkeypatch.setattr("truthgap.datasets.retry.FIRST_WAIT", 0.001)
    with serving(monkeypatch) as host:
        host.osf["7wuh4"] = {"data/PS_1.csv": b"1", "data/PS_2.csv": b"2", "notes.txt": b"no"}
        host.osf["h4qr6"] = {AGES: b"ages"}
        host.openneuro["ds004532", "1.2.0"] = dict(BIDS)
        yield host


@pytest.fixture
def manifest(host, tmp_path):
    source = {"url": host.put("large", LARGE), "file": "large.bin", "size": len(LARGE)}
    source["checksum"] = f"sha256:{hashlib.sha256(LARGE).hexdigest()}"
    path = tmp_path / "mine.yaml"
    path.write_text(yaml.safe_dump({"title": "Mine", "folder": "mine", "urls": [source]}))
    return path


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", builtin_names("datasets/downloads"))
def test_shipped_manifests_are_valid(name):
    assert read_manifest(name).title


def test_every_page_and_folder_of_an_osf_project_is_fetched(host, cache):
    people = {f"PS_{n}.csv": f"person {n}".encode() for n in range(205)}
    host.osf["7wuh4"] = {f"data/{name}": content for name, content in people.items()} | {"notes.txt": b"no"}
    assert fetch("eckstein2022") == cache / "prl/eckstein2022"
    assert contents(cache / "prl/eckstein2022") == people | {AGES: b"ages"}


def test_a_listing_that_skips_a_file_is_refused(host):
    host.osf["7wuh4"] = {f"PS_{n}.csv": b"x" for n in range(150)}
    host.faults["7wuh4/files"] = ["short page"]
    with pytest.raises(UserError, match="announced 150 files in a folder but listed 149"):
        fetch("eckstein2022")


def test_two_different_files_of_one_name_are_refused(host):
    host.osf["7wuh4"]["old/PS_1.csv"] = b"other"
    with refused("unsafe_listing"):
        fetch("eckstein2022")


def test_openneuro_gives_the_small_files_of_the_chosen_subjects(host):
    assert set(contents(fetch("ds004532", subjects=["sub-1"]))) == set(list(BIDS)[:2])
    assert len(contents(fetch("ds004532"))) == 3
    assert len(host.downloads()) == 3


def test_an_unknown_subject_or_snapshot_is_named(host):
    with pytest.raises(UserError, match=r'no subject "2".*Subjects: 1, 10'):
        fetch("ds004532", subjects=["2"])
    host.openneuro.clear()
    with pytest.raises(UserError, match=r"could not list ds004532 version 1\.2\.0: Not Found"):
        fetch("ds004532")


def test_a_listed_name_cannot_leave_the_cache(host):
    host.openneuro["ds004532", "1.2.0"]["../../participants.tsv"] = b"x"
    with refused("unsafe_listing"):
        fetch("ds004532")


def test_a_busy_service_is_asked_again(host):
    host.faults["/v2/"] = [429] * 5
    host.faults["PS_2"] = [503]
    assert contents(fetch("eckstein2022"))["PS_2.csv"] == b"2"


@pytest.mark.parametrize(("fault", "message"), [("html", "not a list of files"), (403, "answered 403 Forbidden")])
def test_a_failed_listing_says_why(host, fault, message):
    host.faults["graphql"] = [fault]
    with pytest.raises(UserError, match=message):
        fetch("ds004532")


@pytest.mark.parametrize("faults", [["truncate", "truncate"], ["truncate", "ignore range"], ["corrupt"]])
def test_a_broken_transfer_ends_in_the_right_file(host, manifest, faults):
    host.faults["large"] = list(faults)
    assert contents(fetch(manifest)) == {"large.bin": LARGE}


def test_a_failed_fetch_leaves_no_dataset_and_the_next_resumes_it(host, manifest, cache):
    host.faults["large"] = ["truncate", 404]
    with pytest.raises(UserError, match=r"large\.bin from http.* answered 404 Not Found. The file has moved"):
        fetch(manifest)
    assert not (cache / "mine").exists()
    assert contents(fetch(manifest)) == {"large.bin": LARGE}
    assert int(host.downloads()[-1][1].removeprefix("bytes=").removesuffix("-")) > 200_000


@pytest.mark.parametrize(("name", "file"), [("eckstein2022", "/files/7wuh4/data/PS_2"), ("ds004532", "sub-10_")])
def test_wrong_content_keeps_the_whole_dataset_out_of_the_cache(host, name, file):
    host.faults[file] = ["corrupt"] * 9
    with refused("unavailable"):
        fetch(name)
    assert data_access().local(read_manifest(name).folder) is None


def test_a_damaged_cached_file_is_fetched_again(host):
    (fetch("eckstein2022") / "PS_1.csv").write_bytes(b"9")
    host.requests.clear()
    assert contents(fetch("eckstein2022"))["PS_1.csv"] == b"1"
    assert len(host.downloads()) == 1


def test_the_mirror_is_tried_before_a_download(host, tmp_path):
    (tmp_path / "mirror/prl/eckstein2022").mkdir(parents=True)
    (tmp_path / "mirror/prl/eckstein2022/PS_1.csv").write_bytes(b"1")
    assert len(contents(fetch("eckstein2022", access=data_access(tmp_path / "mirror")))) == 3
    assert not any("PS_1" in path for path, _ in host.downloads())


def test_offline_opens_no_connection(host, manifest, tmp_path):
    for name in ("eckstein2022", "ds004532", manifest):
        with refused("offline"):
            fetch(name, access=data_access(offline=True))
    (tmp_path / "mirror/mine").mkdir(parents=True)
    (tmp_path / "mirror/mine/large.bin").write_bytes(LARGE)
    assert fetch(manifest, access=data_access(tmp_path / "mirror", offline=True)) == tmp_path / "mirror/mine"
    assert host.requests == []


def test_the_command_states_the_size_and_prints_the_folder(host, manifest, cache, truthgap_cli):
    status, out, err = truthgap_cli("data", "fetch", manifest, "--dry-run")
    assert (status, out, host.downloads()) == (0, "", [])
    assert "1 of 1 files to download, 600.0 kB" in err
    assert truthgap_cli("data", "fetch", manifest)[:2] == (0, f"{cache / 'mine'}\n")


def test_the_stated_size_is_that_of_the_listed_files_which_are_still_missing(host, cache):
    plan = plan_fetch("ds004532")
    files = [file for file in plan.carry_out(lambda _: None).rglob("*") if file.is_file() and file.name[0] != "."]
    assert plan.n_bytes == sum(file.stat().st_size for file in files) > 0
    size = files[0].stat().st_size
    files[0].unlink()
    assert plan_fetch("ds004532").n_bytes == size


def test_a_huge_download_needs_consent_and_room(host, truthgap_cli):
    host.stated_sizes["participants.tsv"] = 10**18
    status, _, err = truthgap_cli("data", "fetch", "ds004532")
    assert status == 2
    assert "Add --yes" in err
    assert "larger disk" in truthgap_cli("data", "fetch", "ds004532", "--yes")[2]
    assert host.downloads() == []
