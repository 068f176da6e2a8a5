# Why is LeNet-AN better than LeNet? Its order, its initialisation, each of its sites,
# and ReLU networks that are given the same number of parameters.
name: lenet-an-ablation
data:
  source: cifar10
ablate:
  vary:
    activation.order: [1, 2, 7]
    activation.init: [taylor_sigmoid, random]
  leave_out: sites
  controls: [wider, deeper]
  arms:
    relu: {activation.kind: relu}
