# The five class splits of ARPL (Chen and others), which later open-set papers keep.
# The first two have the same classes. Each needs a checkpoint that was trained on its classes only.
title: Open-set CIFAR-10, six known classes
train: torchvision:CIFAR10:train
test: torchvision:CIFAR10:test
known:
  - [0, 6, 4, 9, 1, 7]
  - [7, 6, 4, 9, 0, 1]
  - [1, 5, 7, 3, 9, 4]
  - [8, 6, 1, 9, 0, 7]
  - [2, 4, 1, 7, 9, 6]
image_size: 32
