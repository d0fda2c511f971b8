"""Option files in the formats of BasicSR and traiNNer-redux, and images for them."""

import copy

import yaml
from PIL import Image
from skimage import data as photos

from raysr.config.composition import override, parse_overrides
from raysr.config.reader import Document

PLAIN = yaml.safe_load("""
name: my net+v2
model_type: SRModel
scale: 2
num_gpu: 1
manual_seed: 7
datasets:
  train:
    name: mine
    type: PairedImageDataset
    dataroot_gt: images/hr
    dataroot_lq: images/lr
    io_backend: {type: disk}
    gt_size: 32
    use_hflip: true
    use_rot: false
    batch_size_per_gpu: 2
  val:
    name: held out
    type: PairedImageDataset
    dataroot_gt: held/hr
    dataroot_lq: held/lr
    io_backend: {type: disk}
network_g: {type: SRVGGNetCompact, num_in_ch: 3, num_out_ch: 3, num_feat: 4, num_conv: 1, upscale: 2}
path: {pretrain_network_g: null, resume_state: null}
train:
  optim_g: {type: Adam, lr: 0.001}
  scheduler: {type: MultiStepLR, milestones: [2]}
  total_iter: 4
  warmup_iter: -1
  pixel_opt: {type: L1Loss}
val:
  val_freq: 2.0
  metrics:
    psnr: {type: calculate_psnr, crop_border: 3}
logger: {print_freq: 1, save_checkpoint_freq: 4.0}
""")

ADVERSARIAL = (
    "model_type=SRGANModel",
    "network_d={type: UNetDiscriminatorSN, num_in_ch: 3, num_feat: 2}",
    "train.optim_d={type: Adam, lr: 0.002}",
    "train.gan_opt={type: GANLoss, gan_type: vanilla, loss_weight: 0.1}",
)

# Every value differs from its default and from the other round's.
DEGRADED = (
    "model_type=RealESRNetModel",
    "gt_usm=true",
    "gt_size=24",
    "queue_size=6",
    "second_blur_prob=0.7",
    *("resize_prob=[1, 2, 3]", "resize_range=[0.5, 1.1]", "gaussian_noise_prob=0.1", "noise_range=[2, 3]"),
    *("poisson_scale_range=[0.1, 0.2]", "gray_noise_prob=0.2", "jpeg_range=[40, 50]"),
    *(
        "resize_prob2=[3, 2, 1]",
        "resize_range2=[0.6, 1.3]",
        "gaussian_noise_prob2=0.3",
        "noise_range2=[4, 5]",
    ),
    *("poisson_scale_range2=[0.3, 0.4]", "gray_noise_prob2=0.6", "jpeg_range2=[60, 70]"),
    "datasets.train={type: RealESRGANDataset, dataroot_gt: images/hr, use_hflip: true, use_rot: false, "
    "batch_size_per_gpu: 2, gt_size: 999, final_sinc_prob: 0.25, "
    "kernel_list: [plateau_iso, iso], kernel_prob: [0.75, 0.25], sinc_prob: 0.15, blur_sigma: [0.3, 0.4], "
    "betag_range: [0.6, 2], betap_range: [1, 3], kernel_list2: [aniso], kernel_prob2: [1], "
    "sinc_prob2: 0.35, blur_sigma2: [0.5, 0.6], betag_range2: [0.7, 3], betap_range2: [1, 4]}",
)
REAL_GAN = (*DEGRADED, *ADVERSARIAL, "model_type=RealESRGANModel", "gt_usm=null")


def write_options(folder, *changes, base=PLAIN):
    values = override(Document(copy.deepcopy(base)), parse_overrides(changes)).values
    (folder / "options.yml").write_text(yaml.safe_dump(values, sort_keys=False))
    return folder / "options.yml"


REDUX = yaml.safe_load("""
name: 2x_mine
scale: 2
use_amp: false
num_gpu: 1
datasets:
  train:
    name: Train
    type: pairedimagedataset
    dataroot_gt: [images/hr]
    dataroot_lq: [images/lr]
    lq_size: 16
    batch_size_per_gpu: 2
  val: {name: Held, type: pairedimagedataset, dataroot_gt: [held/hr], dataroot_lq: [held/lr]}
network_g: {type: superultracompact, num_feat: 4, num_conv: 1}
network_d: {type: dunet, num_feat: 2}
path: {param_key_g: null}
train:
  optim_g: {type: AdamW, lr: 0.001, weight_decay: 0}
  optim_d: {type: AdamW, lr: 0.002}
  total_iter: 3
  losses:
    - {type: charbonnierloss, loss_weight: 1}
    - {type: fliploss, loss_weight: 0}
val:
  val_enabled: true
  val_freq: 3
  metrics_enabled: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 2}
logger: {print_freq: 1, save_checkpoint_freq: 3}
""")


def write_images(folder, lr_name="{}"):
    for side in ("hr", "lr"):
        (folder / side).mkdir(parents=True)
    for name, photo in {"a": photos.astronaut(), "b": photos.coffee()}.items():
        image = Image.fromarray(photo[100:148, 200:248] if folder.name == "images" else photo[:48, :48])
        image.save(folder / "hr" / f"{name}.png")
        image.resize((24, 24)).save(folder / "lr" / f"{lr_name.format(name)}.png")
