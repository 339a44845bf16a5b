# OpenOOD v1.5's CIFAR-10 benchmark, as far as its sets have copies on GitHub.
# `python benchmarks/public_copies.py ROOT` lays them out. Give that folder as --root.
title: CIFAR-10, on public copies of OpenOOD's sets
train: cifar10/train
val: {path: cifar10/val.txt, images: cifar10/test}
test: {path: cifar10/test.txt, images: cifar10/test}
val_ood: val_tin.txt
ood:
  near:
    CIFAR-100: cifar100/test
    Tiny ImageNet: test_tin.txt
  far:
    MNIST: mnist
    SVHN: {get: "No copy was found on GitHub. OpenOOD distributes it."}
    Textures: textures
    Places365: {get: "No copy was found on GitHub. OpenOOD distributes it."}
image_size: 32
resize: 32
methods: [baselines, nusa-kernel, nusa-auto]
notes:
  - >-
    Not comparable with OpenOOD's figures. Only Tiny ImageNet follows its lists. Here MNIST is its
    10,000 test images and not all 70,000, Textures is 10 of DTD's 47 classes, CIFAR-100 is all
    10,000 test images and not 9,000, and another 1,000 of CIFAR-10's test images serve for tuning.
    Accuracy is on the other 9,000; the table of checkpoints also gives it on all 10,000.
  - >-
    Data: CIFAR (Krizhevsky), Tiny ImageNet (Le and Yang), MNIST (LeCun, Cortes and Burges) and DTD
    (Cimpoi and others).
