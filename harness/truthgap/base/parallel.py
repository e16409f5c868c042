"""The one way to run jobs in parallel: in this process, on local Dask workers, or on a Dask cluster."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from truthgap.base.errors import UserError, current_flags, setting, spelled_as_flags

if TYPE_CHECKING:
    from distributed import Client, Future
    from distributed.deploy import Cluster

R = TypeVar("R")
Scheduler: TypeAlias = "str | Client | Cluster"  # an address, or what also holds a secured cluster's credentials
CONNECT_SECONDS = 10


@dataclass(frozen=True, eq=False)
class Shared:
    """Wraps an argument that many jobs take, so that it is sent once."""

    value: Any


def core_count() -> int:
    """The cores that this process may use, container limits included."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


class Pool:
    """Workers, started when first needed. A job whose worker dies runs again on another.

    `prepare` runs once on every worker, and returns what must be the same there as here, such as versions.
    """

    def __init__(
        self,
        workers: int | None = None,
        scheduler: "Scheduler | None" = None,
        *,
        prepare: Callable[[], dict[str, str]] = dict,
    ) -> None:
        if workers is not None and workers < 1:
            raise UserError(f"{setting('workers', capital=True)} must be at least 1, not {workers}.", "bad_setting")
        self._workers = workers or core_count()
        self._scheduler = scheduler
        self._prepare = prepare
        self._client: Client | None = None
        self._sent: dict[Shared, Future] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._scheduler:
            self._client = self._connect(self._scheduler)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def size(self) -> int:
        if self._scheduler and self._client:
            return max(1, len(self._client.nthreads()))
        return self._workers

    def map(
        self, function: Callable[..., R], jobs: Sequence[tuple[Any, ...]], *, here: bool = False
    ) -> Iterator[tuple[int, R | Exception]]:
        """Call `function(*job)` for each job, earlier ones first; yield (index, result or error) as they end.

        `here` says that the jobs are too small to be worth starting workers for.
        """
        if self._client is None and (here or self._workers == 1 or len(jobs) <= 1):
            for index, job in enumerate(jobs):
                yield index, _attempt(function, *(arg.value if isinstance(arg, Shared) else arg for arg in job))
            return
        from distributed import KilledWorker, as_completed

        client = self._client = self._client or self._start_local()
        expected = self._prepare()
        indices = {
            client.submit(
                _attempt_elsewhere,
                self._prepare,
                expected,
                current_flags(),
                function,
                *map(self._send, job),
                priority=-n,
                pure=False,
            ): n
            for n, job in enumerate(jobs)
        }
        for future in as_completed(indices, loop=client.loop):
            index = indices.pop(future)
            if future.cancelled():
                raise UserError(
                    "The connection to the Dask scheduler was lost. What had finished is kept.", "scheduler_unreachable"
                )
            try:
                result = future.result()
            except KilledWorker:
                result = RuntimeError("its worker died again and again, perhaps for lack of memory")
            future.release()
            yield index, result

    def _send(self, argument: Any) -> Any:
        if not isinstance(argument, Shared):
            return argument
        if argument not in self._sent:
            assert self._client is not None
            # As a task, not by `scatter`: the scheduler can then restore it when a worker dies.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._sent[argument] = self._client.submit(_unwrap, argument, pure=False)
        return self._sent[argument]

    def _start_local(self) -> "Client":
        """A cluster of processes on this machine, which no other user can reach."""
        import dask
        from distributed import Client, LocalCluster

        settings = {
            # By default Dask makes malloc hand memory back at once, which costs page faults at every step.
            "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 1 << 28,
            "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 1 << 25,
            # Their web pages would be open to every user of the machine.
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.worker.profile.enabled": False,
            "distributed.admin.system-monitor.gil.enabled": False,
            "distributed.admin.tick.interval": "500ms",
            # A worker answers nothing while it imports torch, which takes minutes on a busy machine or a network
            # disk. Dask would drop it for good after 30 s. One that dies is noticed by its closed socket.
            "distributed.comm.timeouts.tcp": "1h",
            "distributed.comm.timeouts.connect": "10 minutes",
            "distributed.scheduler.worker-ttl": None,
        }
        self._cleanup.enter_context(dask.config.set(settings))
        self._cleanup.enter_context(_main_script_hidden())
        # Other addresses make Dask probe an outside host or listen on every interface.
        cluster = LocalCluster(
            n_workers=self._workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            security=True,  # temporary TLS credentials: whoever can connect can run code as this user
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            # Ctrl-C reaches every process of the terminal; this one hears it and closes the workers.
            # At Python's default, collecting takes a second or more of the time that torch needs to load.
            preload=["import gc, signal; signal.signal(signal.SIGINT, signal.SIG_IGN); gc.set_threshold(20_000)"],
            local_directory=self._cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)),
            silence_logs=logging.CRITICAL,
        )
        self._cleanup.enter_context(cluster)
        return self._cleanup.enter_context(Client(cluster, set_as_default=False))

    def _connect(self, scheduler: "Scheduler") -> "Client":
        from distributed import Client

        client = scheduler if isinstance(scheduler, Client) else self._cleanup.enter_context(_make_client(scheduler))
        try:
            client.run(_check_worker, self._prepare, self._prepare())
        except Exception as error:
            self._cleanup.close()
            if isinstance(error, UserError):
                raise
            raise UserError(
                f"The cluster's workers cannot run truthgap ({error}). Install the same version there.",
                "worker_mismatch",
            ) from None
        return client


def _make_client(scheduler: "str | Cluster") -> "Client":
    """Connect to a user's scheduler."""
    from distributed import Client, Security

    if not isinstance(scheduler, str) and not hasattr(scheduler, "scheduler_address"):
        raise UserError(
            f"{setting('scheduler', capital=True)} takes an address, or a Dask client or cluster, not {scheduler!r}.",
            "bad_argument",
            scheduler=scheduler,
        )
    if str(scheduler).startswith("tls://") and Security().get_connection_args("client")["ssl_context"] is None:
        raise UserError(
            f"The scheduler at {scheduler} needs credentials. In Python, pass the cluster or its client instead. "
            "On the command line, name their files in Dask's configuration, under distributed.comm.tls.",
            "scheduler_credentials",
            scheduler=scheduler,
        )
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one with `dask scheduler`, "
            f"or leave out {setting('scheduler')}.",
            "scheduler_unreachable",
            scheduler=scheduler,
        ) from None


def _unwrap(shared: Shared) -> Any:
    return shared.value


def _attempt(function: Callable[..., R], *arguments: Any) -> R | Exception:
    try:
        return function(*arguments)
    except Exception as error:  # one job's failure must not end the others
        return error


def _check_worker(prepare: Callable[[], dict[str, str]], expected: dict[str, str]) -> None:
    found = prepare()
    for name, version in expected.items():
        if found.get(name) != version:
            raise UserError(
                f"A worker has {name} {found.get(name)}, but this machine has {version}. "
                "Install the same version on both.",
                "worker_mismatch",
            )


def _attempt_elsewhere(
    prepare: Callable[[], dict[str, str]],
    expected: dict[str, str],
    flags: Mapping[str, str],
    function: Callable[..., R],
    *arguments: Any,
) -> R | Exception:
    _check_worker(prepare, expected)  # again here, since a worker can join at any time
    with spelled_as_flags(flags):
        return _attempt(function, *arguments)


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keep spawned workers from running the user's script again, so that it needs no `__main__` guard."""
    main = sys.modules["__main__"]
    original = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original
