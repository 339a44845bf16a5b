# NuSA, nusa-plus and today's baselines, over five seeds.
repeats: 5
methods: [nusa-plus, nusa, plain, msp, max-logit, energy, vim, mahalanobis, mahalanobis-unit,
          cosine-knn, cosine-mean, cosine-centred]
parameters:
  mahalanobis-unit: {method: mahalanobis, unit_length: true}
  cosine-centred: {method: cosine-mean, centre: true}
