# Porebski et al. on VisTex: nine RGB histograms, selection, nearest neighbour.
model:
  class_path: lbptorch.Classifier
  init_args:
    features: {class_path: lbptorch.LBPHistogram, init_args: {space: rgb}}
    selector: {class_path: lbptorch.HistogramSelector}
    head: {class_path: lbptorch.KNN}
data:
  class_path: lbptorch.OutexDataModule
  init_args: {root: data/Contrib_TC_00006}
trainer: {max_epochs: 1}
