# A smoke test: all twelve methods with almost no training. It shows only that they run.
backbone: wrn-10-1
epochs: 1
workers: 1
methods: paper
parameters:
  nusa: {epochs: 1, min_steps: 20}
  iforest: {n_estimators: 10}
  autoencoder: {epoch_num: 1}
  vae: {epoch_num: 1}
