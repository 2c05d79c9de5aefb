# A ResNet-18 joined to a soft LBP layer, trained from scratch by gradient.
model:
  class_path: lbptorch.Classifier
  init_args:
    features:
      class_path: lbptorch.WithTexture
      init_args:
        backbone: {class_path: torchvision.models.resnet18, dict_kwargs: {num_classes: 128}}
        texture:
          class_path: lbptorch.LBPHistogram
          init_args: {mapping: uniform, temperature: 0.01, learn_temperature: true}
    head:
      class_path: torch.nn.Linear
      init_args: {in_features: 659, out_features: 68} # 128 + 9 × 59
    loss: cross_entropy
data:
  class_path: lbptorch.OutexDataModule
  init_args:
    root: data/Outex_TC_00013
    batch_size: 34
    train_transforms:
      - {class_path: torchvision.transforms.v2.RandomCrop, init_args: {size: 64}}
      - {class_path: torchvision.transforms.v2.RandomHorizontalFlip}
trainer: {max_epochs: 30}
