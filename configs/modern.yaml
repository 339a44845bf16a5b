# The NuSA methods and the modern baselines. One seed is enough with many class splits, because
# each class split has its own random stream.
methods: [nusa-auto,
          nusa-kernel, nusa-plus, nusa, plain, msp, max-logit, energy, vim, mahalanobis,
          mahalanobis-unit, cosine-knn, cosine-mean, cosine-centred]
parameters:
  mahalanobis-unit: {method: mahalanobis, unit_length: true}
  cosine-centred: {method: cosine-mean, centre: true}
