# LeNet on CIFAR-10: the order of the activation networks, their sites and initialisation,
# and the network's width and depth, against ReLU.
name: lenet-cifar10
data:
  source: cifar10
model:
  family: lenet
  width: {low: 0.5, high: 2, log: true}
  depth: [1, 2]
activation:
  kind: [relu, an]
  order: {low: 1, high: 7}
  init: [taylor_sigmoid, taylor_tanh]
  sites: any
seeds: 3
search: {trials: 100, max_parameters: 150000}
