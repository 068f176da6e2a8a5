# LeNet's width and depth, with and without activation networks: Table I as a front.
name: search-size
data: {source: cifar10}
model:
  width: {low: 0.5, high: 3, log: true}
  depth: [1, 2, 3]
activation: {kind: [relu, an]}
train: {lr: {low: 1e-3, high: 1e-2, log: true}}
search: {trials: 100}
published:
  LeNet: {parameters: 37406, accuracy: 0.6900}
  deeper 1: {parameters: 49994, accuracy: 0.7093}
  deeper 2: {parameters: 64894, accuracy: 0.7119}
  wider 1: {parameters: 146802, accuracy: 0.7407}
  wider 2: {parameters: 328198, accuracy: 0.7540}
  LeNet-AN: {parameters: 45456, accuracy: 0.7331}
  deeper AN: {parameters: 53708, accuracy: 0.7791}
