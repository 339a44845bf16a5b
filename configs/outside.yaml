# Every class known, against the features' outside sets.
methods: [nusa-kernel, nusa-plus, nusa, msp, max-logit, energy, vim, mahalanobis, knn, cosine-knn,
          cosine-mean, gen, fdbd, nci, nnguide, she, dice, react, ash, scale, kl-matching, openmax]
