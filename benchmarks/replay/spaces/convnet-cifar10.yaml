# Held out: the search was not tuned on this space.
name: convnet-cifar10
data: {source: cifar10, limit: 2048}
model:
  family: convnet
  width: [0.15, 0.22, 0.32, 0.47, 0.7, 1, 1.5]
  depth3: [1, 2]
activation:
  kind: [relu, an]
  order: [1, 3]
  init: [taylor_tanh, taylor_sigmoid]
train:
  epochs: 12
  lr: [0.002, 0.008, 0.032, 0.128]
