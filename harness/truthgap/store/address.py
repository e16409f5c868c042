"""What a store's location means. Each form that MLflow documents works, or is refused by name."""

import os
import re
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from truthgap.base.errors import UserError, setting
from truthgap.base.io import expanded
from truthgap.store.folder import DATABASE, database_uri

_VARIABLES = ("TRUTHGAP_STORE", "MLFLOW_TRACKING_URI")
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_CHOICES = "Name a folder, a tracking server (http://...) or a database (sqlite, postgresql, mysql or mssql)."
_UNESCAPED = "cannot be read. In a password, write @ as %40, / as %2F, ? as %3F and # as %23."
_REFUSED = {
    "postgres": "starts with postgres://, which SQLAlchemy spells postgresql://.",
    "arn": "is a SageMaker tracking server, which needs the package sagemaker-mlflow.",
    "azureml": "is an Azure Machine Learning workspace, which needs the package azureml-mlflow.",
    **dict.fromkeys(("databricks-uc", "uc"), f"is a Unity Catalog registry, which holds models, not runs. {_CHOICES}"),
    **dict.fromkeys(("s3", "gs", "wasbs", "dbfs", "hdfs"), f"is a place for artifacts, not runs. {_CHOICES}"),
}


@dataclass(frozen=True)
class Address:
    uri: str  # for MLflow
    title: str  # for people and pages: it holds no credentials
    folder: Path | None = None
    database_file: Path | None = None  # of SQLite
    is_server: bool = False  # so it places artifacts itself
    secrets: tuple[str, ...] = ()

    def scrubbed(self, message: str) -> str:
        """A library's message without the credentials that it may quote."""
        message = message.replace(self.uri, self.title)
        for secret in filter(None, self.secrets):
            for spelling in (secret, quote(secret, safe=""), unquote(secret)):
                message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", "***", message)
        return message

    def check_experiment(self, name: str) -> None:
        if self.uri.startswith("databricks") and not name.startswith("/"):
            raise UserError(
                f'Databricks names an experiment by its path, so it cannot hold "{name}". Give a sweep '
                f"{setting('name', f'/Users/you@example.org/{name}')}; keep studies and reports in another store.",
                "bad_address",
                name=name,
            )


def parse_address(location: str | Path | None) -> Address:
    """From the argument, else TRUTHGAP_STORE, else MLFLOW_TRACKING_URI, else the folder `mlruns`."""
    variable = None if location else next((name for name in _VARIABLES if os.environ.get(name)), None)
    try:
        return _parsed(str(location or (os.environ[variable] if variable else "mlruns")))
    except UserError as error:
        origin = f" It comes from {variable}, which {setting('store')} overrides." if variable else ""
        raise UserError(f"The store's address {error}{origin}", "bad_address") from None


def _parsed(given: str) -> Address:
    if os.path.isfile(os.path.join(given, DATABASE)):  # noqa: PTH113, PTH118 - these never raise, whatever the text
        return _folder(given, given)
    if re.fullmatch(r"[\w.-]{2,}:\d{1,5}/?", given):
        raise UserError(f"{given} is a host and a port. Write http://{given} for a tracking server.", "bad_address")
    # One letter before the colon is a Windows drive.
    found = re.match(r"([a-z][\w+-]+)://|(file|arn|uc|dbfs|https?|sqlite):|(databricks(?:-uc)?)$", given, re.IGNORECASE)
    if not found:
        return _folder(given, given)
    scheme = next(filter(None, found.groups())).lower()
    if scheme == "file":
        return _folder(local_file_uri_to_path(given), given)
    if scheme.partition("+")[0] in _DATABASES:
        return _database(given)
    if scheme in ("http", "https", "databricks") or scheme in entry_points(group="mlflow.tracking_store").names:
        return _server(given, scheme)
    raise UserError(
        _REFUSED.get(scheme, f"starts with {scheme}://, which no installed MLflow plugin opens. {_CHOICES}"),
        "bad_address",
    )


def _folder(location: str, title: str) -> Address:
    path = expanded(location).resolve()
    if path.name == DATABASE:
        path = path.parent
    if path.is_file():
        raise UserError(
            f"{title} is a file. Name a folder, or an MLflow URI such as sqlite:///{path}.", "bad_address", path=path
        )
    if not (path / DATABASE).exists() and any(path.glob("*/meta.yaml")):
        raise UserError(
            f"{title} is a file store of an older MLflow, and was left as it is. Name another folder with "
            f"{setting('store')}, or convert it: `mlflow migrate-filestore --source {path} --target sqlite:///NEW/{DATABASE}`.",
            "old_file_store",
            path=path,
        )
    return Address(database_uri(path / DATABASE), title, path, path / DATABASE)


def _database(given: str) -> Address:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise UserError(_UNESCAPED, "bad_address") from None
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise UserError(
                "is an SQLite database in memory, which would keep nothing. Write sqlite:///FILE.", "bad_address"
            )
        if Path(url.database).name == DATABASE and not url.query:
            return _folder(url.database, given)
        return Address(given, given, database_file=None if "uri" in url.query else Path(url.database))
    if "@" in f"{url.host}{url.database}":
        raise UserError(_UNESCAPED, "bad_address")
    # Drivers take credentials under many names, so no part of the query is shown.
    title = URL.create(url.drivername, host=url.host, port=url.port, database=url.database).render_as_string()
    hidden = [value for key, values in url.normalized_query.items() if _is_secret(key) for value in values]
    return Address(given, title, secrets=(url.password or "", *hidden))


def _server(given: str, scheme: str) -> Address:
    if scheme in ("databricks", "arn"):  # these name a profile or a resource, and hold no password
        return Address(given, given, is_server=True)
    try:
        parts = urlsplit(given)
        _ = parts.port  # raises at a password that was cut at its slash
    except ValueError:
        raise UserError(_UNESCAPED, "bad_address") from None
    if "@" in parts.path + parts.query + parts.fragment:
        raise UserError(_UNESCAPED, "bad_address")
    if not parts.hostname:
        raise UserError(f"names no host. Write {scheme}://HOST:PORT.", "bad_address")
    title = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    return Address(given, title, is_server=True, secrets=(parts.password or parts.username or "", parts.query))


def _is_secret(key: str) -> bool:
    return bool(re.search("pass|pwd|secret|token|key|odbc_connect", key, re.IGNORECASE))
