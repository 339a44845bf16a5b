# The NuSA methods and the modern baselines. One seed serves for many splits: each has its own stream.
methods: [nusa-kernel, nusa-plus, nusa, plain, msp, max-logit, energy, vim, mahalanobis,
          mahalanobis-unit, cosine-knn, cosine-mean, cosine-centred]
parameters:
  mahalanobis-unit: {method: mahalanobis, unit_length: true}
  cosine-centred: {method: cosine-mean, centre: true}
