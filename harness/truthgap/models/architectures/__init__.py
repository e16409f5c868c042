"""Architectures map inputs to logits. Each module here is one, and exports:

- `Settings`, a `Config`;
- `PER_NETWORK`, the settings in which the networks of one stack may differ;
- `VERSION`, raised whenever the same settings would train differently;
- `build(settings, n_features, n_classes, generators)`, with settings and a generator for each network.

One for images trains alone. In place of the second and the last, it has `image_network(settings, shape, n_classes)`,
which gives an ordinary `nn.Module` for rows of the shape (channels, height, width).
"""

from typing import Annotated

from pydantic import Field

Width = Annotated[int, Field(ge=1, le=16_384)]
Hidden = Annotated[tuple[Width, ...], Field(max_length=32)]
