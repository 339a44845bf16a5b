# The methods of modern.yaml and the paper's ten baselines, with five seeds.
repeats: 5
methods: [nusa-auto,
          nusa-kernel, nusa-plus, nusa, plain, msp, max-logit, energy, vim, mahalanobis,
          mahalanobis-unit, cosine-knn, cosine-mean, cosine-centred,
          abod, hbos, iforest, knn, lof, mcd, ocsvm, pca, autoencoder, vae]
parameters:
  mahalanobis-unit: {method: mahalanobis, unit_length: true}
  cosine-centred: {method: cosine-mean, centre: true}
