"""`WEIGHTS IN OUT`: what people write without raysr for a folder, with spandrel and OpenCV."""

import sys
from pathlib import Path

import cv2
import torch
from spandrel import ModelLoader


@torch.inference_mode()
def main(weights, source, target):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = ModelLoader().load_from_file(weights).to(device).eval()
    Path(target).mkdir()
    for file in sorted(Path(source).iterdir()):
        image = cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB)
        output = model(torch.from_numpy(image).to(device).permute(2, 0, 1)[None].float() / 255)[0]
        levels = (output * 255).round().byte().permute(1, 2, 0).cpu().numpy()
        cv2.imwrite(f"{target}/{file.stem}.png", cv2.cvtColor(levels, cv2.COLOR_RGB2BGR))


if __name__ == "__main__":
    main(*sys.argv[1:])
