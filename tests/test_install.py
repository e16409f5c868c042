"""Installed outside the checkout, with the dependencies that are already here."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import install
import pytest
from install import CPU_BUILDS, torch_to_install, unsupported

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_wheel_built_from_a_git_url_runs_a_sweep(store, tmp_path):
    pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
    run(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "-w", tmp_path, f"git+{ROOT.as_uri()}")
    run(*pip, "install", "--no-deps", "--no-index", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    package = tmp_path / "site" / "truthgap"
    for shipped in ("task/static", "report/templates", "shipped/datasets/mappings", "shipped/analyses"):
        assert any((package / shipped).iterdir())

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(package.parent)}}
    script = "from truthgap import cli; from truthgap.base import config; print(config.BUILTIN); cli.main()"
    printed = run(sys.executable, "-c", script, "sweep", "bundled", "--seeds", 1, "--epochs", 1, **outside)
    assert str(package / "shipped") in printed
    assert "32 runs" in printed


@pytest.mark.parametrize(
    ("wanted", "system", "offered_at", "arguments", "told"),
    [
        ("cpu", "Linux", [], ["torch==2.13.0+cpu"], "for CPUs"),
        ("cpu", "Linux", [CPU_BUILDS], ["torch==2.13.0+cpu", "--extra-index-url", CPU_BUILDS], "for CPUs"),
        ("cpu", "Linux", None, ["torch===2.13.0"], "3 GB), since no CPU build"),
        ("gpu", "Linux", [], ["torch===2.13.0"], "with CUDA"),
        ("cpu", "Darwin", None, ["torch==2.13.0"], "GB"),
        ("torch", "Linux", [], ["torch"], "as asked"),
    ],
)
def test_torch_comes_without_cuda_unless_that_is_asked_for_or_said(wanted, system, offered_at, arguments, told):
    chosen, message = torch_to_install(wanted, system, lambda _, index: index[1:] == offered_at)
    assert (chosen, told in message) == (arguments, True)


@pytest.mark.parametrize(
    ("platform", "named"),
    [
        (("Darwin", "x86_64", (3, 12), "15.1"), "Intel"),
        (("Darwin", "arm64", (3, 12), "13.6.1"), "macOS 13"),
        (("Windows", "ARM64", (3, 12), ""), "Windows on Arm"),
        (("Linux", "x86_64", (3, 12), "2.17"), "glibc 2.17"),
        (("Linux", "x86_64", (3, 12), ""), "without glibc"),
        (("Linux", "x86_64", (3, 15), "2.36"), "3.11 to 3.14"),
        (("Darwin", "arm64", (3, 12), "14.0"), None),
        (("Windows", "AMD64", (3, 12), ""), None),
        (("Linux", "aarch64", (3, 12), "2.28"), None),
    ],
)
def test_a_platform_without_torch_is_named_before_anything_is_installed(platform, named):
    cause = unsupported(*platform)
    assert named in cause if named else cause is None


def test_an_environment_without_pip_is_mended(tmp_path, monkeypatch):
    venv.create(tmp_path / ".venv", with_pip=False, symlinks=True)
    monkeypatch.setattr(install, "ROOT", tmp_path)
    monkeypatch.setattr(install, "PYTHON", tmp_path / ".venv" / "bin" / "python")
    assert install.pip("--version", capture=True).returncode
    install.make_environment()
    assert str(tmp_path) in install.pip("--version", capture=True).stdout


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_sweep_installs_no_extra():
    assert "--extras" not in run("make", "--dry-run", "sweep", cwd=ROOT)
    assert '--torch "gpu"' in run("make", "--dry-run", "sweep", "GPU=1", cwd=ROOT)


def test_the_first_sweep_says_when_it_falls_back_on_bundled_data_and_no_other_does(store, truthgap_cli):
    small = "--seeds", 1, "--epochs", 1, "--models", "dense"
    assert truthgap_cli("sweep", "methods", "--datasets", "core5", *small)[0] == 2
    assert truthgap_cli("sweep", "breadth", *small)[0] == 2
    status, _, err = truthgap_cli("sweep", "methods", *small)
    assert (status, "Neither OpenML nor a mirror" in err) == (0, True)
    assert set(store.experiments()) == {"bundled", "Default"}


def test_redirected_output_survives_a_windows_code_page():
    script = "from truthgap import cli; cli.COMMANDS['say'] = lambda: print('ρ'), (); cli.main()"
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert run(sys.executable, "-c", script, "say", env=environment, encoding="utf-8") == "ρ\n"
