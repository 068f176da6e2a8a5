name: plain
data: {source: digits, limit: 128}
model: {family: networks.py:Plain}
activation: {kind: [relu, an], order: 1, kernel: 3}
train: {epochs: 2, batch_size: 16, lr: 0.02}
seeds: 1
weights: all
search: {sampler: grid}
