# Made this folder's ablation.db, and trials.csv from it. None of the three may ever change.
name: fixture
data: {source: images.npz}
model: {width: 0.5}
activation: {kind: [relu, an], order: 9, bound: none, init: identity}
train: {epochs: 2, batch_size: 8, lr: [0.001, 10], clip: 0}
seeds: 2
search: {sampler: grid}
