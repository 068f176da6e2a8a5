# The same search for a recipe for LeNet and for LeNet-AN. lenet-tuned.yaml holds each one's best.
name: lenet-tuning
data: {source: cifar10}
activation: {kind: [an, relu]}
train: {epochs: 60, weight_decay: [0.1, 0.25], dropout: [0.1, 0.2]}
seeds: 1
search: {sampler: grid}
