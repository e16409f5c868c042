name: cifar10n_small
description: A small convolutional network on 10,000 CIFAR-10 images with CIFAR-10N's worst human labels (4 runs).
datasets: [{images: "cifar10n:worst", pixels: true}]
models:
  - small_cnn
  # At the usual rate its first steps overshoot, and a bounded loss does not pull a lost class back.
  - {name: small_cnn, rule: forward_correction, learning_rate: 0.005}
  - {name: small_cnn, rule: co_teaching}
  - {name: small_cnn, rule: elr}
noise: {types: [natural]}
seeds: 1
epochs: 12
