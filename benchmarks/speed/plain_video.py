"""`WEIGHTS IN OUT`: what people write without raysr, with spandrel and PyAV. Its encoder is raysr's."""

import sys

import av
import torch
from spandrel import ModelLoader

ENCODER = {"crf": "17"}


@torch.inference_mode()
def main(weights, source, target):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = ModelLoader().load_from_file(weights).to(device).eval()
    with av.open(source) as reading, av.open(target, "w") as writing:
        video = reading.streams.video[0]
        size = {"width": video.width * model.scale, "height": video.height * model.scale}
        output = writing.add_stream("libx264", video.average_rate, ENCODER, **size)
        output.thread_type = "AUTO"
        for frame in reading.decode(video):
            image = torch.from_numpy(frame.to_ndarray(format="rgb24")).to(device)
            enlarged = model(image.permute(2, 0, 1)[None].float() / 255)[0]
            levels = (enlarged * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
            writing.mux(output.encode(av.VideoFrame.from_ndarray(levels)))
        writing.mux(output.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
