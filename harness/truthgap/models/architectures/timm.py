"""Any model of the library timm, named as `timm:NAME`. Training downloads nothing."""

from importlib import import_module
from typing import Any

from torch import nn

from truthgap.base.config import Config
from truthgap.base.errors import UserError, suggestion
from truthgap.datasets.tensors import Shape

VERSION = 1


class Settings(Config):
    pretrained: bool = False  # from Hugging Face's cache on this machine


def image_network(settings: Settings, shape: Shape, n_classes: int, name: str) -> nn.Module:
    timm = _library()
    if not timm.is_model(name):
        hint = suggestion(name, timm.list_models(f"{name[:4]}*"), "Like it")
        raise UserError(f'timm has no model "{name}". {hint}', "unknown_name", name=name)
    options: dict[str, Any] = {"num_classes": n_classes, "in_chans": shape[0]}
    published = timm.models.get_pretrained_cfg(name)
    if getattr(published, "fixed_input_size", False):  # as of a transformer, with a position for each patch
        options["img_size"] = shape[1:]
    if settings.pretrained:
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": _weights(name, published)}}
    return timm.create_model(name, **options)


def _library() -> Any:
    try:
        return import_module("timm")
    except (ImportError, RuntimeError) as error:  # the second from a torchvision that was built for another torch
        raise UserError(
            f'timm cannot be imported: {error}. It needs the extra "timm", pip install ".[timm]", and a torchvision '
            "that was built for your torch.",
            "missing_extra",
        ) from None


def _weights(name: str, published: Any) -> str:
    repository = getattr(published, "hf_hub_id", None)
    if not repository:
        raise UserError(f'timm has no pretrained weights for "{name}". Leave `pretrained` out.', "bad_recipe")
    file = import_module("huggingface_hub").try_to_load_from_cache(repository, "model.safetensors")
    if not isinstance(file, str):
        raise UserError(
            f'The weights of "{name}" are not on this machine. Run `hf download {repository} model.safetensors`.',
            "missing_file",
        )
    return file
