"""Make .venv with what a command needs, and say what that costs. It uses the standard library alone."""

import argparse
import hashlib
import json
import os
import platform
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = ROOT / ".venv" / ".installed"
TORCH = "2.13.0"
CPU_BUILDS = "https://download.pytorch.org/whl/cpu"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def pip(*arguments: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
    command = [str(PYTHON), "-m", "pip", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, cwd=ROOT, text=True, capture_output=capture)


def install(*arguments: str) -> None:
    # Python compiles what it imports; compiling all of torch and MLflow beforehand takes longer than installing.
    # Where it may not keep the result, as in many containers, every command would pay for that again.
    compiling = [] if sys.dont_write_bytecode else ["--no-compile"]
    if pip("install", "--quiet", *compiling, *arguments).returncode:
        sys.exit("The installation failed; see pip's message above. The same command continues it.")


def torch_to_install(wanted: str, system: str, is_offered: Callable[[str, list[str]], bool]) -> tuple[list[str], str]:
    """pip's arguments, and what to tell the user. `wanted` is cpu, gpu or a requirement of the user's."""
    if wanted not in ("cpu", "gpu"):
        return [wanted], f"{wanted}, as asked"
    if system != "Linux":
        note = " For CUDA on Windows, install PyTorch's own build into .venv." * (
            wanted == "gpu" and system == "Windows"
        )
        return [f"torch=={TORCH}"], f"torch {TORCH} (about 0.5 GB).{note}".rstrip(".")
    if wanted == "cpu":
        for index in ([], ["--extra-index-url", CPU_BUILDS]):
            if is_offered(f"{TORCH}+cpu", index):
                return [f"torch=={TORCH}+cpu", *index], f"torch {TORCH} for CPUs (0.7 GB). GPU=1 takes the CUDA build"
    cause = "" if wanted == "gpu" else ", since no CPU build can be reached"
    return [f"torch==={TORCH}"], f"torch {TORCH} with CUDA (a download of about 3 GB){cause}"


def is_offered(version: str, index: list[str]) -> bool:
    listed = pip("index", "versions", "torch", "--retries", "1", *index, capture=True).stdout
    offered = next((line for line in listed.splitlines() if line.startswith("Available versions:")), "")
    return version in offered.replace(",", " ").split()


def unsupported(system: str, machine: str, python: tuple[int, int], release: str) -> str | None:
    """Why torch has no wheel here. `release` is the version of macOS, or of Linux's glibc (empty without one)."""
    version = tuple(int(part) for part in release.split(".")[:2] if part.isdecimal())
    lacking = {
        "Intel Macs": (system, machine) == ("Darwin", "x86_64"),
        f"macOS {release}": system == "Darwin" and version < (14,),
        "Windows on Arm": (system, machine.lower()) == ("Windows", "arm64"),
        f"Linux with glibc {release}" if release else "Linux without glibc": system == "Linux" and version < (2, 28),
        f"{system} on {machine}": machine.lower() not in ("x86_64", "amd64", "arm64", "aarch64"),
    }
    for name, applies in lacking.items():
        if applies:
            return (
                f"torch {TORCH} has no build for {name}. Use Linux with glibc 2.28 or later, Windows on x86-64, or "
                "macOS 14 or later on Apple silicon. Or name a build of your own, as in `make sweep TORCH=torch.whl`."
            )
    if not (3, 11) <= python <= (3, 14):
        return "truthgap needs Python 3.11 to 3.14. Name one, as in `make sweep PYTHON=python3.12`."
    return None


def make_environment() -> None:
    """Make .venv, or mend one whose making was cut short or that another tool made without pip."""
    if PYTHON.exists() and pip("--version", capture=True).returncode == 0:
        return
    try:
        if PYTHON.exists():
            say("Adding pip to the environment .venv.")
            subprocess.run([PYTHON, "-m", "ensurepip"], check=True, capture_output=True)
        else:
            say("Making the environment .venv. This happens once.")
            venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    except subprocess.CalledProcessError:
        sys.exit("This Python cannot install pip. On Debian or Ubuntu, install python3-venv; then run this again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", default="", help="such as dev,cluster")
    parser.add_argument("--torch", default="", help="cpu, gpu or a requirement. Default: as last time, else cpu")
    given = parser.parse_args()
    recorded = STAMP.read_text() if STAMP.exists() and PYTHON.exists() else ""
    before = json.loads(recorded or "{}")
    wanted = {
        "project": hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest(),
        "extras": sorted({*before.get("extras", []), *filter(None, given.extras.split(","))}),
        "torch": given.torch or before.get("torch", "cpu"),
    }
    if wanted == before:
        return
    release = platform.mac_ver()[0] or platform.libc_ver()[1]
    cause = unsupported(platform.system(), platform.machine(), sys.version_info[:2], release)
    if cause and wanted["torch"] in ("cpu", "gpu"):
        sys.exit(cause)
    make_environment()
    has_torch = pip("show", "torch", capture=True).returncode == 0
    if not has_torch or (given.torch and given.torch != before.get("torch")):
        arguments, what = torch_to_install(wanted["torch"], platform.system(), is_offered)
        say(f"Installing {what}.")
        STAMP.unlink(missing_ok=True)
        if has_torch:  # or pip would take the build that is there for the one that is asked for
            pip("uninstall", "--quiet", "--yes", "torch")
        install(*arguments)
    extras = ",".join(wanted["extras"])
    say(f"Installing truthgap{f' with {extras}' if extras else ''} and its libraries (about 1 GB; a minute or two).")
    install("--editable", f".[{extras}]" if extras else ".")
    STAMP.write_text(json.dumps(wanted))


if __name__ == "__main__":
    main()
