"""Convolutional encoders for images and for 1D scans. Each has `size` outputs."""

import torch
from torch import Tensor, nn


class ImageEncoder(nn.Module):
    """Takes images [B, *shape] as they are stored: uint8 or float, with channels first, last or absent."""

    def __init__(self, shape: tuple[int, ...], kind: str) -> None:
        super().__init__()
        self.channels_last = len(shape) > 2 and shape[-1] < shape[-3]
        channels = self._arrange(torch.zeros(1, *shape)).shape[1]
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 8, 4, 2), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()
        )
        self.size = self(torch.zeros(1, *shape)).shape[1]

    def _arrange(self, images: Tensor) -> Tensor:
        images = images.movedim(-1, -3) if self.channels_last else images
        return images.reshape(images.shape[0], -1, *images.shape[-2:])

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(self._arrange(images / 255 if images.dtype == torch.uint8 else images))


class ScanEncoder(nn.Module):
    """Takes flattened scans [B, channels * rays], for a leaf shaped [rays] or [channels, rays]."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = (1, *shape)[-2:]
        self.layers = nn.Sequential(
            nn.Conv1d(self.shape[0], 8, 5, 2, 2), nn.ReLU(), nn.Conv1d(8, 8, 3, 2, 1), nn.ReLU(), nn.Flatten()
        )
        self.size = self(torch.zeros(1, *self.shape)).shape[1]

    def forward(self, scans: Tensor) -> Tensor:
        return self.layers(scans.reshape(-1, *self.shape))
