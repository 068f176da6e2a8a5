# Table I: does LeNet-AN beat deeper LeNets, and does a deeper LeNet-AN beat far wider ones?
# The paper's deeper networks cannot be recovered from their sizes. These add 3x3 convolutions to each
# stage, and are widened to within 1% of the paper's parameter counts.
name: table-1
data: {source: cifar10}
ablate:
  arms:
    literal AN: {activation.bound: none}
    LeNet: {activation.kind: relu}
    deeper 1: {activation.kind: relu, model.depth: 2, model.width: 1.11}
    deeper 2: {activation.kind: relu, model.depth: 3, model.width: 1.23}
    wider 1: {activation.kind: relu, model.width: 2}
    wider 2: {activation.kind: relu, model.width: 3}
    deeper AN: {model.depth: 2, model.width: 1.04}
  tune_lr: true
published:
  LeNet: {parameters: 37406, accuracy: 0.6900}
  deeper 1: {parameters: 49994, accuracy: 0.7093}
  deeper 2: {parameters: 64894, accuracy: 0.7119}
  wider 1: {parameters: 146802, accuracy: 0.7407}
  wider 2: {parameters: 328198, accuracy: 0.7540}
  LeNet-AN: {parameters: 45456, accuracy: 0.7331, arm: reference}
  deeper AN: {parameters: 53708, accuracy: 0.7791}
