name: cifar10n_full
description: CIFAR-10N's protocol with ResNet-34 on the worst human labels (5 runs; needs a GPU).
# The protocol trains on all 50,000 images. Here 1,000 are held out, for the gap and for stopping without the test set.
datasets: [{images: "cifar10n:worst", pixels: true, validation: 0.02}]
models:
  - &protocol
    name: resnet34
    architecture: resnet34
    optimizer: {name: sgd, momentum: 0.9}
    learning_rate: 0.1
    l2: 0.0005
    batch_size: 128
    schedule: {milestones: [60], gamma: 0.1}
    augment: [crop, flip]
  - {<<: *protocol, name: resnet34_forward_correction, rule: forward_correction}
  - {<<: *protocol, name: resnet34_co_teaching, rule: co_teaching}
  - {<<: *protocol, name: resnet34_elr, rule: elr}
  - {<<: *protocol, name: resnet34_dividemix, rule: dividemix, jitter: 0}
noise: {types: [natural]}
seeds: 1
epochs: 100
max_rows: null
