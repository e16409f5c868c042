"""Audit a table whose labels may be wrong.

`truthgap.audit` names both this package and its function, and importing any part of the package binds the name
to the package. So the package itself can be called.
"""

import sys
from types import ModuleType
from typing import Any


class _CallableModule(ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """See `truthgap.audit.running.audit`, which is imported late because it loads torch."""
        from truthgap.audit.running import audit

        return audit(*arguments, **options)


sys.modules[__name__].__class__ = _CallableModule
