# The default method on a folder per class.
model:
  class_path: lbptorch.Classifier
data:
  class_path: lbptorch.FolderDataModule
  init_args: {root: data/photos}
trainer: {max_epochs: 1}
