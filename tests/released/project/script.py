"""A user's script, with a class of every documented form. `python script.py [STYLE]...` trains."""

import sys

import torch
from torch import nn
from torch.nn import functional as F

import raysr
from raysr.data import imageset, source
from raysr.losses.adversarial import AdversarialLoss
from raysr.losses.comparison import Comparison
from raysr.losses.penalties import Penalty
from raysr.styles.metric.collectors import Collector


def halve(image):
    return image[::2, ::2].copy()


class Pairs:
    def __init__(self, folder: str):
        self.hr = imageset.open_images(folder, channels=3, min_size=16, skip_bad=False)
        self.lr = self.hr.derive("every second pixel", halve)

    def __len__(self):
        return len(self.hr)

    def __getitem__(self, index):
        (other,) = source.shuffled_indices(3, [index], len(self))
        top = int(8 * source.uniform_draws(3, [index], "crop", 1)[0, 0])
        left = int(8 * source.sample_generator(3, index, "crop").random())
        lr = torch.tensor(self.lr[other][top : top + 12, left : left + 12])
        hr = torch.tensor(self.hr[other][2 * top : 2 * top + 24, 2 * left : 2 * left + 24])
        mirrored = [2] if torch.rand(()) < 0.5 else []
        return {"lr": lr.permute(2, 0, 1).flip(mirrored), "hr": hr.permute(2, 0, 1).flip(mirrored)}


class Tints:
    """Noisy squares, whose class is their strongest colour."""

    classes = ("red", "green", "blue")

    def __len__(self):
        return 12

    def __getitem__(self, index):
        image = 0.8 * torch.rand(3, 8, 8, generator=torch.Generator().manual_seed(index))
        image[index % 3] += 0.2
        return image, index % 3


class Bursts:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        burst = torch.rand(3, 4, 6, 6, generator=torch.Generator().manual_seed(index))
        return {"burst": burst, "hr": F.interpolate(burst[:1, [0, 1, 3]], scale_factor=4)[0]}


class Squares(AdversarialLoss):
    needs_real = True

    def generator(self, fake, real=None):
        return (fake - real.detach().mean() - 1).square().mean()

    def discriminator(self, real, fake):
        return (real - 1).square().mean(), fake.square().mean()


class Drift(Penalty):
    def forward(self, critic, real, fake, mix, scaler):
        return critic(torch.lerp(fake.detach(), real, mix[:, None, None, None])).square().mean()


class Centres(Collector):
    """The running mean of each class's embeddings."""

    needs_second_view = False

    def __init__(self, num_classes: int, embedding_size: int, encoder, world, steps_per_epoch: float):
        super().__init__()
        self.register_buffer("centres", torch.eye(num_classes, embedding_size))
        self.weight = 0.1 * world.size / steps_per_epoch

    def prepare(self, step, embed_training_set):
        embeddings, labels = embed_training_set()
        self.centres.index_add_(0, labels, embeddings, alpha=self.weight)

    def forward(self, batch):
        self.size = batch.embeddings.square().mean()
        classes = torch.arange(len(self.centres))
        return Comparison.by_label(batch.embeddings, batch.labels, self.centres.clone(), classes)

    def penalty(self):
        return 0.1 * self.size


class EveryPair:
    def __call__(self, comparison):
        return (*torch.where(comparison.positive), *torch.where(comparison.negative))


class Contrast:
    def __init__(self, num_classes: int, embedding_size: int):
        self.weight = embedding_size / num_classes

    def __call__(self, comparison):
        apart = comparison.similarities[comparison.negative].mean()
        return comparison.distances[comparison.positive].mean() + self.weight * apart


class Brightness:
    def __call__(self, output, target):
        return (output.mean() - target.mean()).square()


class Descent(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in (each for each in group["params"] if each.grad is not None):
                parameter.sub_(parameter.grad, alpha=group["lr"])


class Upscaler(nn.Sequential):
    # MLflow's model stores this class by value, and with it these, whose bases it names by module.
    companions = (Squares, Drift, Centres)

    def __init__(self, scale: int, num_in_ch: int, num_out_ch: int):
        super().__init__(nn.Conv2d(num_in_ch, num_out_ch * scale**2, 1), nn.PixelShuffle(scale))


class Critic(nn.Sequential):
    def __init__(self, num_in_ch: int, input_size: int = 24):
        super().__init__(nn.Conv2d(num_in_ch, 1, input_size // 4, stride=4))


class Fading(nn.Module):
    def __init__(self, upscale: int):
        super().__init__()
        self.body = Upscaler(upscale, 3, 3)
        self.body[0].bias.DO_NOT_TRAIN = True
        self.share = 0.0

    def update_for_step(self, step, folder):
        self.share = step / 8

    def get_debug_values(self, step):
        return {"share": self.share}

    def forward(self, image):
        return self.share * self.body(image)


class Dimming:
    def __call__(self, image, step):
        return image * (1 - step / 100)


class Painter(nn.Module):
    def __init__(self, image_size: int, noise_size: int, num_out_ch: int, num_classes: int):
        super().__init__()
        self.classes = nn.Embedding(num_classes, noise_size)
        self.body = nn.ConvTranspose2d(noise_size, num_out_ch, image_size)

    def forward(self, noise, labels):
        return self.body((noise + self.classes(labels))[..., None, None]).tanh()


class Appraiser(nn.Module):
    def __init__(self, image_size: int, num_in_ch: int, num_classes: int):
        super().__init__()
        self.body = nn.Conv2d(num_in_ch, num_classes, image_size)

    def forward(self, images, labels):
        return self.body(images).flatten(1).gather(1, labels[:, None])


class Colours(nn.Module):
    def forward(self, images):
        return images.mean((2, 3))


class Trunk(nn.Sequential):
    def __init__(self, num_in_ch: int, input_size: int):
        super().__init__(nn.Conv2d(num_in_ch, 5, input_size), nn.Flatten())


class Embedder(nn.Linear):
    def __init__(self, in_features: int):
        super().__init__(in_features, 4)


class Stacker(nn.Module):
    def __init__(self, scale: int, frames: int):
        super().__init__()
        self.body = Upscaler(2 * scale, 4 * frames, 3)

    def forward(self, burst):
        return self.body(burst.flatten(1, 2)), "a second output"


PAIRS = {"type": Pairs, "folder": "photos/train"}
OVERRIDES = {
    "sr": {
        "data.train": PAIRS,
        "generator": {"type": Upscaler},
        "discriminator": {"type": Critic, "input_size": 24},
        "losses": {"brightness": {"type": Brightness}, "gan": {"type": Squares, "weight": 0.1}},
        "optimizers.generator": {"type": Descent, "lr": 0.2},
        "train.keep_every": None,
        "train.pictures_every": 8,
        "tracking": {"register_as": "from-script"},
    },
    "graph": {
        "generators": {"upscaler": {"type": Fading}},
        "discriminators": None,
        "steps": {
            "restore": {
                "trains": "upscaler",
                "injectors": {
                    "dim": {"type": Dimming, "in": "lq"},
                    "sr": {"type": "generator", "generator": "upscaler", "in": "dim"},
                },
                "losses": {"brightness": {"type": Brightness, "fake": "sr", "real": "hq"}},
            }
        },
        "optimizers": {"upscaler": {"type": Descent, "lr": 0.5}},
        "pictures": None,
    },
    "generative": {
        "data.train": {"type": Tints},
        "generator": {"type": Painter},
        "discriminator": {"type": Appraiser},
        "losses": {"gan": {"type": Squares}, "drift": {"type": Drift}, "brightness": {"type": Brightness}},
        "scoring.extractor": {"type": Colours},
    },
    "burst": {
        "data": {"frames": 3, "train": {"type": Bursts}, "val": {"own": {"type": Bursts}}},
        "generator": {"type": Stacker},
        "losses.brightness": {"type": Brightness},
    },
    "metric": {
        "data.train": {"type": Tints},
        "trunk": {"type": Trunk},
        "embedder": {"type": Embedder},
        "collectors": {"centres": {"type": Centres}},
        "selectors": {"all": {"type": EveryPair}},
        "losses": {"contrast": {"type": Contrast, "collector": "centres", "selector": "all"}},
        "optimizers.proxies": None,
        "train": {"steps": 8, "batch_size": 4, "validate_every": 4},
    },
}

results = {}
for style in sys.argv[1:] or OVERRIDES:
    upgrade = {"train.ema_warmup": False} if style in ("graph", "burst") else {}  # the two that are new runs
    raysr.run(raysr.load(f"{style}.yml", {"name": f"own-{style}", **OVERRIDES[style], **upgrade}), local=True)
    result = raysr.open_run(f"runs/own-{style}")
    results[style] = result, result.best_model()
