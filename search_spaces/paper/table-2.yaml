# Table II: does LeNet-AN beat the other adaptive activations?
name: table-2
data: {source: cifar10}
ablate:
  arms:
    literal AN: {activation.bound: none}
    LeNet: {activation.kind: relu}
    polynomial: {activation.kind: polynomial}
    inhibition: {activation.kind: inhibition}
    attention: {activation.kind: attention}
  tune_lr: true
published:
  LeNet: {parameters: 37406, accuracy: 0.6713}
  polynomial: {parameters: 37936, accuracy: 0.7012}
  inhibition: {parameters: 37406, accuracy: 0.6768}
  attention: {parameters: 44860, accuracy: 0.7069}
  LeNet-AN: {parameters: 45456, accuracy: 0.7256, arm: reference}
