# Every subset of LeNet's sites.
name: search-sites
data: {source: cifar10}
activation: {sites: any}
search: {sampler: grid}
published:
  LeNet: {parameters: 37406, accuracy: 0.6900}
  LeNet-AN: {parameters: 45456, accuracy: 0.7331}
