"""Images and texts as the features of a frozen model from Hugging Face, or from a folder. They are cached."""

import json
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

_VERSION = 2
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
    """The mean of each text's tokens, unless it is a sentence model that has its own prompt and pooling."""

    def compute() -> Embeddings:
        import torch

        tokenizer, model = _load("AutoTokenizer", model_name, access), _load_model(model_name, access)
        sentence_model = _SentenceModel(model_name, access)
        most = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        # Texts of like length go together, so that little of a batch is padding.
        order, parts = np.argsort([len(text) for text in texts], kind="stable"), []
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        with torch.inference_mode():
            for start in range(0, len(texts), _BATCH):
                batch = [sentence_model.prompt + texts[place] for place in order[start : start + _BATCH]]
                tokens = tokenizer(batch, padding=True, truncation=True, max_length=most, return_tensors="pt")
                states, real = encoder(**tokens).last_hidden_state.float(), tokens["attention_mask"]
                if sentence_model.prompt and not sentence_model.pooling.get("include_prompt", True):
                    n_prompt = len(tokenizer(sentence_model.prompt)["input_ids"]) - 1  # less the closing token
                    real = real * (real.cumsum(dim=1) > n_prompt)
                parts.append(sentence_model.embed(states, real))
        return torch.cat(parts).float().numpy()[np.argsort(order)]

    return cached(digest(_VERSION, "texts", list(texts), _identity(model_name)), access, compute)


class _SentenceModel:
    """What the files of sentence-transformers add to a model. Without them, it takes the mean of the tokens."""

    def __init__(self, model_name: str, access: DataAccess) -> None:
        self._name, self._access = model_name, access
        settings = self._json("config_sentence_transformers.json") or {}
        self.prompt: str = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"), "")
        self.pooling: dict[str, Any] = {"pooling_mode": "mean"}
        self._layers: list[Callable[[Any], Any]] = []
        for module in self._json("modules.json") or []:
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                self.pooling = self._json(f"{module['path']}/config.json") or self.pooling
            elif kind == "Dense":
                self._layers += self._dense(module["path"])
            elif kind == "Normalize":
                self._layers.append(import_module("torch.nn.functional").normalize)
            elif kind != "Transformer":
                raise self._unsupported(f"a module of the kind {kind}")

    def embed(self, states: Any, real: Any) -> Any:
        """`states` (texts, tokens, width), and `real` (texts, tokens), which is 0 for padding -> (texts, features)."""
        import torch

        rows, positions = torch.arange(len(real)), real.cumsum(dim=1) * real
        sums, counts = (states * real[..., None]).sum(dim=1), real.sum(dim=1, keepdim=True).clamp(min=1)
        weighted = (states * positions[..., None]).sum(dim=1) / positions.sum(dim=1, keepdim=True).clamp(min=1)
        pooled = {
            ("cls", "cls_token"): states[rows, real.argmax(dim=1)],
            ("max", "max_tokens"): states.masked_fill(real[..., None] == 0, -1e9).amax(dim=1),
            ("mean", "mean_tokens"): sums / counts,
            ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): sums / counts.sqrt(),
            ("weightedmean", "weightedmean_tokens"): weighted,
            ("lasttoken", "lasttoken"): states[rows, positions.argmax(dim=1)],
        }
        # Newer files name the modes, and older ones have a switch for each.
        named = np.atleast_1d(self.pooling.get("pooling_mode", []))
        parts = [
            part for (name, key), part in pooled.items() if name in named or self.pooling.get(f"pooling_mode_{key}")
        ]
        if not parts:
            raise self._unsupported("a pooling")
        features = torch.cat(parts, dim=1)
        for layer in self._layers:
            features = layer(features)
        return features

    def _dense(self, folder: str) -> list[Callable[[Any], Any]]:
        import torch

        settings, weights = self._json(f"{folder}/config.json"), self._file(f"{folder}/model.safetensors")
        activation = settings and settings.get("activation_function", "Tanh").rpartition(".")[2]
        if not weights or activation not in ("Identity", "Tanh", "ReLU", "GELU"):
            raise self._unsupported("a dense layer")
        state = import_module("safetensors.torch").load_file(weights)
        linear = torch.nn.Linear(settings["in_features"], settings["out_features"], "linear.bias" in state, "meta")
        linear.load_state_dict({key.removeprefix("linear."): each.float() for key, each in state.items()}, assign=True)
        return [linear, getattr(torch.nn, activation)()]

    def _json(self, name: str) -> Any:
        path = self._file(name)
        return path and json.loads(Path(path).read_text(encoding="utf-8"))

    def _file(self, name: str) -> str | None:
        find = import_module("transformers.utils").cached_file
        try:
            return find(self._name, name, local_files_only=self._access.offline) or None
        except OSError:  # most models have no such file
            return None

    def _unsupported(self, part: str) -> UserError:
        return UserError(
            f'"{self._name}" has {part} that cannot be applied here. Name another model.', "embedding_failed"
        )


def embed_image_files(paths: Sequence[Path], model_name: str, access: DataAccess) -> Embeddings:
    def compute() -> Embeddings:
        span = span_of_deep_images(paths)
        starts = range(0, len(paths), _BATCH)
        batches = ([as_rgb(_opened(path), span) for path in paths[start : start + _BATCH]] for start in starts)
        return _embed_batches(batches, model_name, access)

    name = digest(_VERSION, "image files", [digest_path(path) for path in paths], _identity(model_name))
    return cached(name, access, compute)


def as_rgb(image: Any, span: tuple[float, float]) -> Any:
    """As a viewer shows it: upright, deep pixels scaled from their `span`, and on a ground that it stands out from."""
    pillow = import_module("PIL.Image")
    image = import_module("PIL.ImageOps").exif_transpose(image)
    if is_deep(image):
        scaled = (np.nan_to_num(np.asarray(image, dtype=float)) - span[0]) / (span[1] - span[0])
        return pillow.fromarray((255 * scaled.clip(0, 1)).round().astype(np.uint8)).convert("RGB")
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    pixels = np.asarray(image, dtype=float)
    is_light = np.average(pixels[..., :3].mean(axis=-1), weights=pixels[..., 3] + 1e-9) > 200
    return pillow.alpha_composite(pillow.new("RGBA", image.size, "black" if is_light else "white"), image).convert(
        "RGB"
    )


def is_deep(image: Any) -> bool:
    """Whether a pixel has more than 8 bits, which Pillow would clip to white."""
    return bool(image.mode.startswith(("I", "F")))


def span_of_deep_images(paths: Sequence[Path]) -> tuple[float, float]:
    """One for all, so that a darker image stays darker. It ends at the bits in use: 16 often hold only 12."""
    low, high = 0.0, 1.0
    for path in paths:
        if is_deep(image := _opened(path)):
            pixels = np.nan_to_num(np.asarray(image, dtype=float), posinf=0, neginf=0)
            low, high = min(low, pixels.min()), max(high, pixels.max())
    return low, float(2 ** np.ceil(np.log2(high + 1)) - 1)


def _opened(path: Path) -> Any:
    try:
        with import_module("PIL.Image").open(path) as image:
            image.load()
            return image
    except OSError as error:
        raise UserError(
            f"{path} cannot be read as an image: {error}. Replace it, or empty its cell.", "unreadable_file", path=path
        ) from None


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
            parts.append(_image_features(model, out))
    return torch.cat(parts).float().numpy()


def _image_features(model: Any, out: Any) -> Any:
    """A transformer's class token, if it has one; otherwise the mean over its patches, or a network's pooled map."""
    states = out.last_hidden_state
    if states.ndim == 3 and any(
        name.endswith(("cls_token", "class_embedding")) for name, _ in model.named_parameters()
    ):
        return states[:, 0].clone()
    if (pooled := getattr(out, "pooler_output", None)) is not None:
        return pooled.flatten(1)
    return states.mean(dim=1) if states.ndim == 3 else states.flatten(2).mean(dim=2)


def embedding_identity(model_name: str) -> str:
    """Stands for the model, and for how its features are taken."""
    return digest(_VERSION, _identity(model_name))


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
