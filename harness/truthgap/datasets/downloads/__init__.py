"""The one downloader: a manifest names public files, and `fetch` brings them into the cache."""

from truthgap.datasets.downloads.fetching import Plan, fetch, plan_fetch
from truthgap.datasets.downloads.manifest import Manifest, read_manifest

__all__ = ["Manifest", "Plan", "fetch", "plan_fetch", "read_manifest"]
