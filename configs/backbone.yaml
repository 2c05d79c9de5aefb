# The default descriptor beside a frozen, pretrained ResNet-18, under the closed-form head. Needs the extra [backbones].
model:
  class_path: lbptorch.Classifier
  init_args:
    features:
      class_path: lbptorch.WithBackbone
      init_args:
        backbone: {class_path: lbptorch.Backbone, init_args: {name: resnet18.a1_in1k}}
data:
  class_path: lbptorch.FolderDataModule
  init_args: {root: data/photos}
trainer: {max_epochs: 1}
