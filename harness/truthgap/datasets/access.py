"""Where data may be looked for: a mirror, the cache, the network."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_cache_path

from truthgap.base.errors import UserError, setting
from truthgap.base.io import expanded
from truthgap.base.progress import Progress, silent


@dataclass(frozen=True)
class DataAccess:
    mirror: Path | None
    cache: Path
    offline: bool
    note: Progress = field(default=silent, compare=False, repr=False)  # told of waits
    retries: int = 5  # of a request to a busy service

    def local(self, name: str) -> Path | None:
        """The file or folder `name` from the mirror, else from the cache. Both have the same layout."""
        roots = [self.mirror, self.cache] if self.mirror else [self.cache]
        return next((root / name for root in roots if (root / name).exists()), None)


def data_access(data: str | Path | None = None, offline: bool = False) -> DataAccess:
    """From the arguments, else from TRUTHGAP_DATA, TRUTHGAP_OFFLINE and TRUTHGAP_CACHE."""
    named = data or os.environ.get("TRUTHGAP_DATA")
    mirror = expanded(named).absolute() if named else None
    if mirror and not mirror.is_dir():
        raise UserError(
            f"The data mirror {named} is not a folder. Correct {setting('data')} or TRUTHGAP_DATA.", "missing_file"
        )
    offline = offline or os.environ.get("TRUTHGAP_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")
    return DataAccess(mirror, cache_folder(), offline)


def cache_folder() -> Path:
    return expanded(os.environ.get("TRUTHGAP_CACHE") or user_cache_path("truthgap")).absolute()
