"""What `processes.forked` imports once for all its processes."""

import gc
from importlib import import_module

gc.disable()
for name in ("cli", "sweeps.sweep", "sweeps.train", "sweeps.search.trials", "models.compiled.kernels"):
    import_module(f"truthgap.{name}")
import_module("distributed")
gc.freeze()
gc.enable()
