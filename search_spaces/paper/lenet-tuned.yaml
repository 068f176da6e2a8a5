# LeNet-AN against LeNet on fresh seeds, each with its best recipe on validation data in lenet-tuning.yaml.
name: lenet-tuned
data: {source: cifar10}
train: {epochs: 60, weight_decay: 0.1, dropout: 0.2}
ablate:
  arms:
    LeNet: {activation.kind: relu, train.weight_decay: 0.25, train.dropout: 0.1}
published:
  LeNet: {parameters: 37406, accuracy: 0.6900}
  LeNet-AN: {parameters: 45456, accuracy: 0.7331, arm: reference}
