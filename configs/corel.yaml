# Palai et al. on Corel: LBPNZ and a linear SVM, with one fold of ten held out.
model:
  class_path: lbptorch.Classifier
  init_args:
    features: {class_path: lbptorch.LBPNZ}
    head: {class_path: lbptorch.LinearSVM}
data:
  class_path: lbptorch.CorelDataModule
  init_args: {root: data/corel5k, folds: 10, fold: 0}
trainer: {max_epochs: 1}
