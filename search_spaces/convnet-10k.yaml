# The layers and recipe of convnet-small-long, widened up to 10,000 parameters. This wants a GPU.
name: convnet-10k
data: {source: cifar10}
model: {family: convnet, width1: 16, width2: 16, width3: 16, depth3: 2}
activation: {kind: an, order: 2, constant_term: false}
train: {epochs: 64, lr: 0.02, weight_decay: 0.02}
seeds: 3
ablate:
  arms:
    ReLU: {activation.kind: relu, model.depth3: 3}
