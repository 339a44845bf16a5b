# The paper's study. These values are the defaults; copy this file to change them.
seed: 0
backbone: wrn-16-1
epochs: 30

methods: [nusa, plain, abod, hbos, iforest, knn, lof, mcd, ocsvm, pca, autoencoder, vae]
repeats: 1
engine: fast
evaluate_on: test
scale: auto

parameters:
  nusa: # plain inherits the network size and the training hyperparameters
    hidden: 32
    strength: 0.1 # λ
    sign: algorithm
    learning_rate: 0.01
    batch_size: 25
    epochs: 10
    min_steps: 2000
  abod: {n_neighbors: 5}
  hbos: {n_bins: 10, alpha: 0.1, tol: 0.5}
  iforest: {n_estimators: 100}
  knn: {n_neighbors: 5}
  lof: {n_neighbors: 20}
  ocsvm: {nu: 0.5, gamma: auto}
  autoencoder: {epoch_num: 10, hidden_neuron_list: [64, 32]}
  vae: {epoch_num: 30, latent_dim: 2}
