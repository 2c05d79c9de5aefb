# Palai et al. on Wang-1K: LBPCW retrieval, with one fold of ten as held-out queries.
model:
  class_path: lbptorch.Retriever
  init_args:
    features: {class_path: lbptorch.LBPNZ, init_args: {normalize: false}}
    index: {class_path: lbptorch.LBPCWIndex, init_args: {metric: l1}}
data:
  class_path: lbptorch.WangDataModule
  init_args: {root: data/wang1k, folds: 10, fold: 0}
trainer: {max_epochs: 1}
