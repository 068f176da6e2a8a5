# Every start of an activation network, under every bound.
name: search-init
data: {source: cifar10}
activation:
  init: [taylor_tanh, taylor_sigmoid, identity, random]
  bound: [tanh, clamp, none]
  order: [2, 4, 7]
search: {sampler: grid}
published:
  LeNet: {parameters: 37406, accuracy: 0.6900}
  LeNet-AN: {parameters: 45456, accuracy: 0.7331}
