# All classes are known, and the unknown samples are the feature file's OOD sets.
methods: [nusa-auto,
          nusa-kernel, nusa-plus, nusa, msp, max-logit, energy, vim, mahalanobis, knn, cosine-knn,
          cosine-mean, gen, fdbd, nci, nnguide, she, dice, react, ash, scale, kl-matching, openmax,
          mds, rmds, mahalanobis++, neco, kernel-pca]
parameters:
  kernel-pca: {approximation: fourier, gamma: 2, explained_variance: 0.8}  # its authors' for CIFAR-10
