# Which order does each of LeNet's sites need?
name: search-order
data: {source: cifar10}
activation:
  order: {low: 1, high: 9}
  orders: any
search: {trials: 60}
published:
  LeNet: {parameters: 37406, accuracy: 0.6900}
  LeNet-AN: {parameters: 45456, accuracy: 0.7331}
