"""Load a user's code, and keep it from harming anything but its own runs."""

import ast
import hashlib
import inspect
import random
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module, invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from truthgap.base.errors import UserError, suggestion
from truthgap.base.hashing import digest, digest_path
from truthgap.base.io import expanded

if TYPE_CHECKING:  # a saved estimator predicts without it
    import torch

# --- Seed the global random generators that users' code draws from, and give the caller's back afterwards.


@contextmanager
def isolated_random_state(seed: int | None = None, device: "torch.device | None" = None) -> Iterator[None]:
    """Within it, the generators of Python, NumPy and torch start from `seed`. Of GPUs, only `device` is seeded."""
    import torch

    dtype = torch.get_default_dtype()
    # All that are in use, since users' code may call torch.manual_seed, which seeds every device.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with isolated_without_torch(), torch.random.fork_rng(devices=gpus, device_type="cuda"):
            if seed is not None:
                seed_global_generators(seed, device)
            yield
    finally:
        torch.set_default_dtype(dtype)


@contextmanager
def isolated_without_torch(seed: int | None = None) -> Iterator[None]:
    """The same for Python's and NumPy's alone."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed % 2**32)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_global_generators(seed: int, device: "torch.device | None" = None) -> None:
    """Only within `isolated_random_state`."""
    import torch

    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


# --- Code that a recipe names as `package.module:name` or `file.py:name`.

MAX_FILES = 1000
_LIBRARIES = ("stdlib", "purelib", "platlib")
_unpacked: list[TemporaryDirectory[str]] = []  # removed when the process ends


class WriteToData(UserError):
    """A user's code tried to change the rows or the noise that it was given."""

    code = "write_to_data"


def read_only_copy(array: NDArray[Any]) -> NDArray[Any]:
    """For users' code. A copy too, since torch and compiled code can write to an array that is only marked."""
    copy = np.array(array)
    copy.setflags(write=False)
    return copy


def is_reference(name: str) -> bool:
    return ":" in name or "." in name


@dataclass(frozen=True)
class UserCode:
    """A user's files travel with it, so a worker runs what was hashed, even without them or after an edit."""

    reference: str
    version: str  # an edit to the code makes its runs new ones
    root: Path = Path()
    files: tuple[tuple[str, bytes], ...] = ()  # under `root`, the named one first; none for an installed library

    @classmethod
    def find(cls, reference: str, folder: Path) -> "UserCode":
        """A file counts from `folder`; a module is looked for there, here, and among those installed."""
        place, _ = _parts(reference)
        if place.endswith(".py"):
            file = (folder / expanded(place)).absolute()
            if not file.is_file():
                raise UserError(
                    f'Cannot import "{reference}": {file} does not exist.', "missing_file", reference=reference
                )
            root, first = file.parent, [file]
        elif local := _find_root(place, [folder, Path.cwd()]):
            root, first = local, _find_files(place, local)[::-1]
        else:
            return cls(reference, _installed_version(reference))
        files = _with_helpers(first, root)
        # One file alone has the version that `digest_path` gives it, which stored runs carry.
        versions = [digest(len(content), hashlib.sha256(content).hexdigest()) for _, content in files]
        return cls(reference, versions[0] if len(files) == 1 else digest(versions), root, files)

    @cached_property
    def _module(self) -> ModuleType:
        if self.files:
            return _run_files(self)
        if _installed_version(self.reference) != self.version:
            raise UserError(
                f'A worker has another version of "{self.reference}". Install the same one everywhere.',
                "worker_mismatch",
            )
        return import_module(_parts(self.reference)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return UserCode, (self.reference, self.version, self.root, self.files)

    def load(self) -> Any:
        return _member(self._module, self.reference)

    @property
    def absolute_reference(self) -> str:
        """For a recipe file that is written elsewhere."""
        place, name = _parts(self.reference)
        is_one_file = self.files and (place.endswith(".py") or self.files[0][0] == f"{place}.py")
        return f"{self.root / self.files[0][0]}:{name}" if is_one_file else self.reference


@contextmanager
def wrap_user_errors(what: str) -> Iterator[None]:
    """Turn an error in a user's code into one message that names its line."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        if type(error).__name__ == "OutOfMemoryError":  # torch's, after which a stack is halved
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        if isinstance(error, ValueError) and "read-only" in str(error):
            raise WriteToData(f"{what}: it writes to the data that it was given{place}. Work on a copy.") from error
        raise UserError(f"{what}: {type(error).__name__}: {error}{place}", "user_code_failed") from error


@contextmanager
def running(reference: str, folder: Path) -> Iterator[Any]:
    """A user's function, to call at once: its errors name their line, and its random draws repeat."""
    function = UserCode.find(reference, folder).load()
    with isolated_random_state(0), wrap_user_errors(f'"{reference}" failed'):
        yield function


def _parts(reference: str) -> tuple[str, str]:
    place, _, name = reference.rpartition(":" if ":" in reference else ".")
    is_module = all(part.isidentifier() for part in place.split("."))
    if reference.endswith(".py") or not name.isidentifier() or not (is_module or place.endswith(".py")):
        raise UserError(
            f'Cannot import "{reference}". Name it as file.py:name or package.module:name.',
            "cannot_import",
            reference=reference,
        )
    return place, name


def _member(module: ModuleType, reference: str) -> Any:
    place, name = _parts(reference)
    if not callable(found := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise UserError(
            f'Cannot import "{reference}": {place} has no function or class "{name}". {suggestion(name, names)}',
            "cannot_import",
            reference=reference,
            name=name,
        )
    return found


@cache
def _installed_version(reference: str) -> str:
    """Taken once, like the import itself, so that it describes the code that this process runs."""
    with wrap_user_errors(f'Cannot import "{reference}"'), isolated_random_state():
        module = import_module(_parts(reference)[0])
        found = _member(module, reference)
        files = [getattr(each, "__file__", None) for each in (module, inspect.getmodule(found))]
        versions = [digest_path(Path(file)) for file in dict.fromkeys(files) if file and Path(file).is_file()]
        return versions[0] if len(versions) == 1 else digest(versions or inspect.getsource(found))


def is_users_file(file: str) -> bool:
    homes = [Path(__file__).parents[1], *(Path(sysconfig.get_path(name)) for name in _LIBRARIES)]
    path = Path(file)
    return path.is_absolute() and "site-packages" not in path.parts and not any(map(path.is_relative_to, homes))


def _find_root(module: str, folders: list[Path]) -> Path | None:
    """The folder from which a module is imported, if that is one of the user's."""
    if module.split(".")[0] in ("truthgap", "__main__"):
        return None
    for root in (Path(entry).absolute() for entry in [*map(str, folders), *sys.path]):
        files = _find_files(module, root)
        if files and files[-1].relative_to(root).with_suffix("").parts[: module.count(".") + 1] == (
            *module.split("."),
        ):
            return root if is_users_file(str(files[-1])) else None
    return None


def _find_files(module: str, root: Path) -> list[Path]:
    """The source files under `root` that importing the module runs, outermost first."""
    parts = module.split(".")
    stems = (root.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))
    return [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]


def _with_helpers(first: list[Path], root: Path) -> tuple[tuple[str, bytes], ...]:
    """The files, and all under `root` that they import."""
    found: dict[str, bytes] = {}
    pending = list(first)
    for file in pending:
        relative = file.relative_to(root)
        if relative.as_posix() in found:
            continue
        if len(found) == MAX_FILES:
            raise UserError(
                f"{first[0]} imports more than {MAX_FILES:,} files beside it. Install them as a package.", "over_limit"
            )
        found[relative.as_posix()] = content = file.read_bytes()
        try:
            tree = ast.parse(content, str(file))
        except (SyntaxError, ValueError):  # told when it is imported
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start: tuple[str, ...] = ()
                if isinstance(node, ast.ImportFrom):
                    start = (*(relative.parts[: -node.level] if node.level else ()), *filter(None, [node.module]))
                modules = (".".join([*start, alias.name]) for alias in node.names)
                pending += [
                    each for name in modules if not name.startswith("truthgap") for each in _find_files(name, root)
                ]
    return tuple(found.items())


@cache
def _run_files(code: UserCode) -> ModuleType:
    root, place = code.root, _parts(code.reference)[0]
    if not all((root / name).is_file() and (root / name).read_bytes() == content for name, content in code.files):
        _unpacked.append(TemporaryDirectory())
        root = Path(_unpacked[-1].name)
        for name, content in code.files:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
    helpers = code.files[place.endswith(".py") :]
    blame = f'Cannot import "{code.reference}"'
    with wrap_user_errors(blame), isolated_random_state(), _fresh_imports(root, [name for name, _ in helpers]):
        if not place.endswith(".py"):
            return import_module(place)
        name, content = code.files[0]
        module = sys.modules[f"truthgap_own_{code.version}"] = ModuleType(f"truthgap_own_{code.version}")
        module.__file__ = str(root / name)
        exec(compile(content, module.__file__, "exec"), vars(module))
        return module


@contextmanager
def _fresh_imports(root: Path, files: list[str]) -> Iterator[None]:
    """Import these files as they now are, whatever this process imported before. The user's own imports stay."""
    tops = {Path(file).parts[0].removesuffix(".py") for file in files}
    earlier = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in tops}
    # Python's cached bytecode misses an edit of equal length within one second.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(root))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(root))
        sys.dont_write_bytecode = wrote_bytecode
        sys.modules.update(earlier)
