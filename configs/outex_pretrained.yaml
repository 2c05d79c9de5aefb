# A pretrained ResNet-18 and a soft LBP layer, fine-tuned by gradient. Needs the extra [backbones].
model:
  class_path: lbptorch.Classifier
  init_args:
    features:
      class_path: lbptorch.WithTexture
      init_args:
        backbone: {class_path: lbptorch.Backbone, init_args: {name: resnet18.a1_in1k, size: 128, frozen: false}}
        texture:
          class_path: lbptorch.LBPHistogram
          init_args: {mapping: uniform, temperature: 0.01, learn_temperature: true}
    head:
      class_path: torch.nn.Linear
      init_args: {in_features: 1043, out_features: 68} # 512 + 9 × 59
    loss: {class_path: torch.nn.CrossEntropyLoss, init_args: {label_smoothing: 0.1}}
    optimizer: {class_path: torch.optim.AdamW, init_args: {lr: 0.001, weight_decay: 0.05}}
    scheduler: {class_path: torch.optim.lr_scheduler.CosineAnnealingLR, init_args: {T_max: 20}}
data:
  class_path: lbptorch.OutexDataModule
  init_args: {root: data/Outex_TC_00013, batch_size: 34, val_fraction: 0.1}
trainer:
  max_epochs: 20
  callbacks:
    - {class_path: lightning.pytorch.callbacks.EarlyStopping, init_args: {monitor: val_loss, patience: 5}}
