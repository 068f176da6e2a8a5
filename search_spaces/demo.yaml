# A small sweep that needs no download and no GPU.
name: demo
data:
  source: digits
model:
  width: {low: 0.2, high: 1.2, log: true}
activation:
  kind: [relu, an]
  order: {low: 1, high: 5}
  init: [taylor_sigmoid, taylor_tanh]
  sites: any
train: {epochs: 8, batch_size: 64, lr: 0.01}
seeds: 2
search: {trials: 16}
