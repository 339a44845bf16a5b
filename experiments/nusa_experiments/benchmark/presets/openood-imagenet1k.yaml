# The list names, folders and preprocessing of OpenOOD's openood/evaluation_api.
title: OpenOOD v1.5, ImageNet-1k
get: >-
  Give OpenOOD's data folder as the root. Its download script fetches the image lists and the sets:
  https://github.com/Jingkang50/OpenOOD/tree/main/scripts/download
train:
  path: benchmark_imglist/imagenet/train_imagenet.txt
  images: images_largescale
  get: Download it from https://www.image-net.org to images_largescale/imagenet_1k/train.
val:
  path: benchmark_imglist/imagenet/val_imagenet.txt
  images: images_largescale
  get: OpenOOD's download script has it as imagenet_1k.
test:
  path: benchmark_imglist/imagenet/test_imagenet.txt
  images: images_largescale
  get: OpenOOD's download script has it as imagenet_1k.
val_ood:
  path: benchmark_imglist/imagenet/val_openimage_o.txt
  images: images_largescale
  get: OpenOOD's download script has it as openimage_o.
ood:
  near:
    SSB-hard:
      path: benchmark_imglist/imagenet/test_ssb_hard.txt
      images: images_largescale
      get: OpenOOD's download script has it as ssb_hard.
    NINCO:
      path: benchmark_imglist/imagenet/test_ninco.txt
      images: images_largescale
      get: OpenOOD's download script has it as ninco.
  far:
    iNaturalist:
      path: benchmark_imglist/imagenet/test_inaturalist.txt
      images: images_largescale
      get: OpenOOD's download script has it as inaturalist.
    Textures:
      path: benchmark_imglist/imagenet/test_textures.txt
      images: images_classic
      get: OpenOOD's download script has it as texture.
    OpenImage-O:
      path: benchmark_imglist/imagenet/test_openimage_o.txt
      images: images_largescale
      get: OpenOOD's download script has it as openimage_o.
image_size: 224
resize: 256
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
