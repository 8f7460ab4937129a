"""What every edge network offers."""

from torch import Tensor, nn


class Network(nn.Module):
    """Maps a front end's channels to edge logits.

    Subclasses are built as `Class(channels, width, **options)`, and take any size that is a
    multiple of `alignment`.
    """

    margin: int  # pixels of context that a tile needs on each side
    alignment: int  # tile origins and sizes are multiples of this
    tile_independent = True  # False where pooling, normalisation or attention is global

    def forward(self, features: Tensor) -> list[Tensor]:
        """Logits of shape (B, 1, H, W): the side outputs, then the fused map."""
        raise NotImplementedError

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        """The network's own loss per image. Labels lie in 0..1, and are negative where ignored."""
        raise NotImplementedError
