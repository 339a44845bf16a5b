# The list names, folders and preprocessing of OpenOOD's openood/evaluation_api.
title: OpenOOD v1.5, CIFAR-10
get: >-
  Give OpenOOD's data folder as the root. Its download script fetches the image lists and the sets:
  https://github.com/Jingkang50/OpenOOD/tree/main/scripts/download
train:
  path: benchmark_imglist/cifar10/train_cifar10.txt
  images: images_classic
  get: OpenOOD's download script has it as cifar10.
val:
  path: benchmark_imglist/cifar10/val_cifar10.txt
  images: images_classic
  get: OpenOOD's download script has it as cifar10.
test:
  path: benchmark_imglist/cifar10/test_cifar10.txt
  images: images_classic
  get: OpenOOD's download script has it as cifar10.
val_ood:
  path: benchmark_imglist/cifar10/val_tin.txt
  images: images_classic
  get: OpenOOD's download script has it as tin.
ood:
  near:
    CIFAR-100:
      path: benchmark_imglist/cifar10/test_cifar100.txt
      images: images_classic
      get: OpenOOD's download script has it as cifar100.
    Tiny ImageNet:
      path: benchmark_imglist/cifar10/test_tin.txt
      images: images_classic
      get: OpenOOD's download script has it as tin.
  far:
    MNIST:
      path: benchmark_imglist/cifar10/test_mnist.txt
      images: images_classic
      get: OpenOOD's download script has it as mnist.
    SVHN:
      path: benchmark_imglist/cifar10/test_svhn.txt
      images: images_classic
      get: OpenOOD's download script has it as svhn.
    Textures:
      path: benchmark_imglist/cifar10/test_texture.txt
      images: images_classic
      get: OpenOOD's download script has it as texture.
    Places365:
      path: benchmark_imglist/cifar10/test_places365.txt
      images: images_classic
      get: OpenOOD's download script has it as places365.
image_size: 32
resize: 32
mean: [0.4914, 0.4822, 0.4465]
std: [0.247, 0.2435, 0.2616]
