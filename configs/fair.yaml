# The methods of open-set.yaml and all baselines, for features stored with the backbone's last layer.
repeats: 5
methods: [nusa-auto,
          nusa-kernel, nusa-plus, nusa, plain, msp, max-logit, energy, vim, mahalanobis,
          mahalanobis-unit, cosine-knn, cosine-mean, cosine-centred,
          abod, hbos, iforest, knn, lof, mcd, ocsvm, pca, autoencoder, vae,
          gen, fdbd, nci, nnguide, she, dice, react, ash, scale, kl-matching, openmax,
          mds, rmds, mahalanobis++, neco, kernel-pca]
parameters:
  mahalanobis-unit: {method: mahalanobis, unit_length: true}
  cosine-centred: {method: cosine-mean, centre: true}
  kernel-pca: {approximation: fourier, gamma: 2, explained_variance: 0.8}  # its authors' for CIFAR-10
