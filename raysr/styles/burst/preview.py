"""A training batch of bursts as a picture."""

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.images.sheets import contact_sheet
from raysr.data.naming import files_of
from raysr.data.source import Batch, BatchSource
from raysr.networks.bayer import demosaic
from raysr.styles.burst.data.camera import Camera, auto_exposure, to_srgb
from raysr.styles.burst.data.photos import TrainPhotos


def preview_bursts(data: BatchSource, batch: Batch, scale: int) -> Tensor:
    """Each sample's first and last frame, demosaiced, beside its ground truth."""
    bursts, truths = batch["burst"].cpu(), batch["hr"].cpu()
    frames = sorted({0, bursts.shape[1] - 1})
    samples = []
    for burst, hr, position in zip(bursts, truths, batch["position"].tolist(), strict=True):
        camera = _camera(data, position, hr)
        enlarged = F.interpolate(demosaic(burst[frames]), scale_factor=scale)
        samples.append([to_srgb(image, camera) for image in (*enlarged, hr)])
    captions = [*(f"frame {frame}" for frame in frames), "ground truth"]
    return contact_sheet(samples, [captions] * len(samples), files_of(data, batch))


def _camera(data: BatchSource, position: int, hr: Tensor) -> Camera:
    if isinstance(data, TrainPhotos):
        draws = data.batch(range(position, position + 1))
        return Camera(draws["rgb2cam"][0], draws["gains"][0])
    means = hr.mean(dim=(1, 2)).clamp(min=torch.finfo(hr.dtype).eps)
    return auto_exposure(hr, means[1] / means)  # the white balance that makes the scene grey on average
