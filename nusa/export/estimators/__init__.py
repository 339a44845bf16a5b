"""A user's fitted estimator as an ONNX graph.

skl2onnx converts most scikit-learn steps, but not these, which are written out here:

- Trees. skl2onnx rounds thresholds to float32, which changes the classes of
  `HistGradientBoostingClassifier`, and it has no categorical splits.
- Steps that select, impute or encode columns, since the graph gets categories as codes.
- Linear models and `SVC`, which it can compute only in float32.
"""
