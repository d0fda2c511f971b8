name: converted
model_type: SRModel
scale: 2
num_gpu: 0
manual_seed: 7
datasets:
  train:
    name: photos
    type: PairedImageDataset
    dataroot_gt: photos/hr
    dataroot_lq: photos/lr
    io_backend: {type: disk}
    gt_size: 16
    use_hflip: true
    use_rot: false
    batch_size_per_gpu: 2
  val:
    name: photos
    type: PairedImageDataset
    dataroot_gt: photos/hr
    dataroot_lq: photos/lr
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
