"""The two change-point tasks, for a person to play in a browser."""

from truthgap.task.server import Design, task_server

__all__ = ["Design", "task_server"]
