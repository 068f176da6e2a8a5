# Made this folder's ablation.db and trials.csv, with runs that were cut short. None may ever change.
name: fixture
data: {source: digits, limit: 400}
model: {width: [0.5, 0.7, 1, 1.4]}
activation: {kind: [relu, an], order: 2}
train: {epochs: 2, batch_size: 16, lr: [0.000001, 0.01]}
seeds: 2
weights: none
search: {sampler: random, trials: 14, start: [{activation.kind: relu, model.width: 0.5, train.lr: 0.01}]}
