# The best layers of convnet-small, with the first stage widened up to 4,500 parameters, on a long schedule.
# For ReLU's best, widened alike: --set name=convnet-small-long-relu --set activation.kind=relu --set model.depth3=3
name: convnet-small-long
data: {source: cifar10}
model: {family: convnet, width1: 10, width2: 12, width3: 10, depth3: 2}
activation: {kind: an, order: 2, constant_term: false}
train: {epochs: 64, lr: 0.02, weight_decay: 0.02}
seeds: 1
search: {max_parameters: 4500}
published:
  LeNet-AN: {parameters: 45456, accuracy: 0.7331}
