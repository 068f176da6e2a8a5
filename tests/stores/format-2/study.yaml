# Made this folder's ablation.db and weights, and after `confirm --seeds 2` trials.csv. None may ever change.
name: fixture
data: {source: images.npz}
model: {family: convnet, width: 0.2, depth3: 2}
activation: {kind: [attention, an], orders: {conv1: 1}}
train: {epochs: 2, batch_size: 8, optimizer: sgd, flip: true}
seeds: 2
search: {sampler: grid, cost: latency, hours: 100}
published: {other: {parameters: 1000, accuracy: 0.5}}
