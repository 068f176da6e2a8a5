# convnet-10k, widened and deepened up to 50,000 parameters, with more decay. This wants a GPU.
name: convnet-50k
data: {source: cifar10}
model: {family: convnet, width1: 32, width2: 32, width3: 32, depth2: 2, depth3: 2}
activation: {kind: an, order: 2, constant_term: false}
train: {epochs: 64, lr: 0.02, weight_decay: 0.1}
seeds: 3
ablate:
  arms:
    ReLU: {activation.kind: relu, model.depth3: 3}
