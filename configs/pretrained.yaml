# The methods of open-set.yaml without mcd, which needs far more samples for this many features.
repeats: 5
methods: [nusa-auto,
          nusa-kernel, nusa-plus, nusa, plain, msp, max-logit, energy, vim, mahalanobis,
          mahalanobis-unit, cosine-knn, cosine-mean, cosine-centred,
          abod, hbos, iforest, knn, lof, ocsvm, pca, autoencoder, vae]
parameters:
  mahalanobis-unit: {method: mahalanobis, unit_length: true}
  cosine-centred: {method: cosine-mean, centre: true}
