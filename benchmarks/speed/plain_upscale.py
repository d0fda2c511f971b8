"""`WEIGHTS IN OUT`: what people write without raysr, with spandrel and OpenCV, in padded tiles."""

import sys

import cv2
import numpy as np
import torch
from spandrel import ModelLoader

TILE, PAD = 512, 16


@torch.inference_mode()
def main(weights, source, target):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = ModelLoader().load_from_file(weights).to(device).eval()
    image, scale = cv2.cvtColor(cv2.imread(source), cv2.COLOR_BGR2RGB), model.scale
    height, width = image.shape[:2]
    result = np.empty((height * scale, width * scale, 3), np.uint8)
    for top in range(0, height, TILE):
        for left in range(0, width, TILE):
            above, before = min(top, PAD), min(left, PAD)
            tile = image[top - above : top + TILE + PAD, left - before : left + TILE + PAD]
            output = model(torch.from_numpy(tile).to(device).permute(2, 0, 1)[None].float() / 255)[0]
            levels = (output * 255).round().byte().permute(1, 2, 0).cpu().numpy()
            kept = levels[above * scale :, before * scale :][: TILE * scale, : TILE * scale]
            result[top * scale : (top + TILE) * scale, left * scale : (left + TILE) * scale] = kept
    cv2.imwrite(target, cv2.cvtColor(result, cv2.COLOR_RGB2BGR))


if __name__ == "__main__":
    main(*sys.argv[1:])
