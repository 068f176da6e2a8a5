# The paper's LeNet with ReLU and with activation networks, everything else at its default.
name: lenet-defaults
data:
  source: cifar10
activation:
  kind: [an, relu]
search: {sampler: grid}
