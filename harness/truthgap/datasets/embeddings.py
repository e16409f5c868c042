"""Images and texts as the features of a frozen model from Hugging Face, or from a folder. They are cached."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truthgap.base.errors import UserError, setting
from truthgap.base.hashing import digest, digest_path
from truthgap.base.io import atomic_path
from truthgap.datasets.access import DataAccess

Embeddings = NDArray[np.float32]

_VERSION = 1
_BATCH = 8  # larger ones outgrow the processor's cache
MAX_TOKENS = 256  # of a text, which is what sentence models are trained on


def cached(name: str, access: DataAccess, compute: Callable[[], Embeddings]) -> Embeddings:
    path = access.cache / "features" / f"{name}.npy"
    if not path.exists():
        features = compute()
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.save(file, features)
    return np.load(path)


def reads_text(model_name: str, access: DataAccess) -> bool:
    return hasattr(_load("AutoConfig", model_name, access), "vocab_size")


def embed_texts(texts: Sequence[str], model_name: str, access: DataAccess) -> Embeddings:
    """The mean of each text's tokens."""

    def compute() -> Embeddings:
        import torch

        tokenizer, model = _load("AutoTokenizer", model_name, access), _load_model(model_name, access)
        most = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        # Texts of like length go together, so that little of a batch is padding.
        order, parts = np.argsort([len(text) for text in texts], kind="stable"), []
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        with torch.inference_mode():
            for start in range(0, len(texts), _BATCH):
                batch = [texts[place] for place in order[start : start + _BATCH]]
                tokens = tokenizer(batch, padding=True, truncation=True, max_length=most, return_tensors="pt")
                real = tokens["attention_mask"][..., None]
                parts.append((encoder(**tokens).last_hidden_state * real).sum(dim=1) / real.sum(dim=1).clamp(min=1))
        return torch.cat(parts).float().numpy()[np.argsort(order)]

    return cached(digest(_VERSION, "texts", list(texts), _identity(model_name)), access, compute)


def embed_image_files(paths: Sequence[Path], model_name: str, access: DataAccess) -> Embeddings:
    def opened(path: Path) -> Any:
        try:
            with import_module("PIL.Image").open(path) as image:
                return image.convert("RGB")
        except OSError as error:
            raise UserError(
                f"{path} cannot be read as an image: {error}. Replace it, or empty its cell.",
                "unreadable_file",
                path=path,
            ) from None

    batches = ([opened(path) for path in paths[start : start + _BATCH]] for start in range(0, len(paths), _BATCH))
    name = digest(_VERSION, "image files", [digest_path(path) for path in paths], _identity(model_name))
    return cached(name, access, lambda: _embed_batches(batches, model_name, access))


def embed_images(images: NDArray[np.uint8], model_name: str, access: DataAccess, side: int | None = None) -> Embeddings:
    """Shape (images, height, width, 3) -> (images, features). `side`, in pixels, replaces the model's own size."""
    batches = (list(images[start : start + _BATCH]) for start in range(0, len(images), _BATCH))
    name = digest(_VERSION, images, _identity(model_name), *([side] if side else []))
    return cached(name, access, lambda: _embed_batches(batches, model_name, access, side))


def _embed_batches(
    batches: Iterable[list[Any]], model_name: str, access: DataAccess, side: int | None = None
) -> Embeddings:
    import torch

    processor, model, parts = _load("AutoImageProcessor", model_name, access), _load_model(model_name, access), []
    as_it_is = {"do_resize": False, "do_center_crop": False} if side else {}
    with torch.inference_mode():
        for batch in batches:
            images = (
                [import_module("PIL.Image").fromarray(each).resize((side, side)) for each in batch] if side else batch
            )
            try:
                out = model(**processor(images=images, return_tensors="pt", **as_it_is))
            except ValueError as error:
                remedy = f"Leave out {setting('side')}." if side else "Name a model of images alone."
                raise UserError(
                    f'"{model_name}" cannot embed these images: {error} {remedy}', "embedding_failed"
                ) from None
            # A transformer's class token; a convolutional network's pooled map.
            tokens = out.last_hidden_state.ndim == 3
            parts.append(out.last_hidden_state[:, 0].clone() if tokens else out.pooler_output.flatten(1))
    return torch.cat(parts).float().numpy()


def _identity(model_name: str) -> str:
    """A folder counts by its content, since a user may train the model in it again."""
    return digest_path(Path(model_name)) if Path(model_name).is_dir() else model_name


def _load_model(model_name: str, access: DataAccess) -> Any:
    return _load("AutoModel", model_name, access, use_safetensors=True)  # other weights are pickles


def _load(loader: str, model_name: str, access: DataAccess, **options: Any) -> Any:
    try:
        transformers: Any = import_module("transformers")
    except ImportError:
        raise UserError(
            'Embeddings need the extra "embeddings": pip install ".[embeddings]".', "missing_extra"
        ) from None
    try:
        return getattr(transformers, loader).from_pretrained(
            model_name, local_files_only=access.offline, trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        offline = " Offline, it must be a folder or have been downloaded before." if access.offline else ""
        raise UserError(
            f'Cannot load the model "{model_name}": {str(error).splitlines()[0]}{offline}', "embedding_failed"
        ) from None
