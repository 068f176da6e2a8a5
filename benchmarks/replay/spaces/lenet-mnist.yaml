# The search was tuned on this space.
name: lenet-mnist
data: {source: mnist, limit: 2000}
model:
  width: [0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8]
  depth: [1, 2]
activation:
  kind: [relu, an]
  order: [1, 4]
  sites: [conv, all]
  init: [taylor_tanh, taylor_sigmoid]
train:
  epochs: 12
  lr: [0.001, 0.004, 0.016, 0.064]
