# The ablation of NuSA: each variant changes one parameter. `make ablation` runs it.
n_known: 5
sample: 20
repeats: 3
methods: [nusa, sign-printed, lambda-0, lambda-0.01, lambda-1, epochs-1, epochs-3, epochs-30,
          hidden-5, hidden-10, hidden-16, hidden-64, layer-1, layer-2]
parameters:
  sign-printed: {method: nusa, sign: printed}
  lambda-0: {method: nusa, strength: 0}
  lambda-0.01: {method: nusa, strength: 0.01}
  lambda-1: {method: nusa, strength: 1}
  epochs-1: {method: nusa, epochs: 1, min_steps: 0}
  epochs-3: {method: nusa, epochs: 3, min_steps: 0}
  epochs-30: {method: nusa, epochs: 30}
  hidden-5: {method: nusa, hidden: 5}
  hidden-10: {method: nusa, hidden: 10}
  hidden-16: {method: nusa, hidden: 16}
  hidden-64: {method: nusa, hidden: 64}
  layer-1: {method: nusa, layer_weights: [1, 0]}
  layer-2: {method: nusa, layer_weights: [0, 1]}
