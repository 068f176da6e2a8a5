# Which layers make the most of 4,500 parameters? A short schedule, so that a CPU can afford the search.
# For ReLU on the same budget: --set name=convnet-small-relu --set activation.kind=relu
name: convnet-small
data: {source: cifar10}
model:
  family: convnet
  width1: {low: 6, high: 10}
  width2: {low: 8, high: 14}
  width3: {low: 10, high: 16}
  depth2: [1, 2]
  depth3: [2, 3]
activation:
  kind: an
  order: [1, 2]
  constant_term: [true, false]
train: {epochs: 8, lr: 0.02, weight_decay: 0.05}
seeds: 1
search: {trials: 20, max_parameters: 4500}
