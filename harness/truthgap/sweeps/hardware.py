"""Where stacks train, and with which versions of the code."""

import platform
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import torch

import truthgap
from truthgap.base.errors import UserError, setting
from truthgap.base.hashing import digest
from truthgap.base.parallel import Pool, Scheduler
from truthgap.models.learners import chosen_engine
from truthgap.sweeps.config import RunSettings

# --- The versions of the code that trains a run.


@cache
def versions() -> dict[str, str]:
    """What a run records, and what a cluster's workers must have in common with the machine that plans the runs.

    `source` tells two states of one release apart, in a checkout and in a wheel alike.
    """
    package = Path(truthgap.__file__).parent
    files = sorted(package.rglob("*.py"), key=lambda file: file.relative_to(package).parts)
    source = digest([file.read_text(encoding="utf-8") for file in files])[:12]
    return {"version": truthgap.__version__, "torch": version("torch").partition("+")[0], "source": source}


@cache
def describe_machine() -> str:
    """The processor, system and libraries, which decide how a run rounds. It names nothing of the user's."""
    from llvmlite.binding import get_host_cpu_name

    libraries = ", ".join(f"{name} {version(name).partition('+')[0]}" for name in ("torch", "scikit-learn", "numba"))
    return f"{platform.system()} with an {platform.machine()} processor ({get_host_cpu_name()}), with {libraries}"


# --- Where stacks train, and how much memory each may take.

DEFAULT_MEMORY_MB = 512


@dataclass(frozen=True)
class Hardware:
    workers: int | None = None
    device: str = "cpu"
    scheduler: "Scheduler | None" = None
    memory_mb: int | None = None
    engine: str | None = None

    @classmethod
    def from_settings(cls, run: RunSettings) -> Self:
        return cls(run.workers, run.device, run.scheduler, run.memory_mb, run.engine)

    def __post_init__(self) -> None:
        chosen_engine(self.engine)
        if self.device not in ("cpu", "cuda"):
            raise UserError(
                f'{setting("device", capital=True)} must be cpu or cuda, not "{self.device}".', "bad_setting"
            )
        if self.memory_mb is not None and self.memory_mb < 1:
            raise UserError(
                f"{setting('memory_mb', capital=True)} must be at least 1 MB, not {self.memory_mb}.", "bad_setting"
            )
        if self._uses_local_gpu and not torch.cuda.is_available():
            why = "finds no GPU" if torch.version.cuda else "is built without CUDA"
            raise UserError(
                f"{setting('device', 'cuda', capital=True)} needs an NVIDIA GPU, but torch {torch.__version__} {why}. "
                "Leave it out.",
                "no_gpu",
            )

    @property
    def engine_used(self) -> str:
        """Decided here, so that a worker's environment has no say."""
        return chosen_engine(self.engine) if self.device == "cpu" else "torch"

    @property
    def _uses_local_gpu(self) -> bool:
        return self.device == "cuda" and not self.scheduler

    @property
    def memory_bytes(self) -> int:
        """For one stack."""
        if self.memory_mb is None and self._uses_local_gpu:
            return torch.cuda.mem_get_info()[0] // (2 * (self.workers or 1))
        return (self.memory_mb or DEFAULT_MEMORY_MB) << 20

    def pool(self) -> Pool:
        workers = 1 if self.workers is None and self._uses_local_gpu else self.workers
        return Pool(workers, self.scheduler, prepare=versions)
