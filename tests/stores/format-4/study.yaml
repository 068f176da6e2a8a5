# Made this directory's ablation.db, weights and trials.csv, in training version 2. None may ever change.
name: fixture
data: {source: digits, limit: 100}
model: {width: 0.1}
activation: {kind: [relu, an], order: 1}
train: {epochs: 2, batch_size: 16, lr: 0.01}
seeds: 2
search: {sampler: grid}
