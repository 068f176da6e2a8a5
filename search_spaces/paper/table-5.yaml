# Table V: do activation networks help VGG16, and let the small VGGns beat it? This needs a GPU.
name: table-5
data: {source: cifar10}
model: {family: vgg}
activation:
  sites: conv1+conv2+conv3+conv4+conv5+dense1    # each stage's first convolution, and the dense layer
ablate:
  arms:
    literal AN: {activation.bound: none}
    VGG16: {activation.kind: relu}
    VGGns:
      model: {depth: 2, width2: 64, width3: 128, width4: 256, width5: 256, dense: 0}
      activation: {kind: relu}
    VGGns-AN:
      model: {depth: 2, width2: 64, width3: 128, width4: 256, width5: 256, dense: 64}
  tune_lr: true
published:
  VGG16: {parameters: 14978250, accuracy: 0.8097}
  VGG16-AN: {parameters: 18046998, accuracy: 0.8360, arm: reference}
  VGGns: {parameters: 2409674, accuracy: 0.8036}
  VGGns-AN: {parameters: 3252694, accuracy: 0.8205}
