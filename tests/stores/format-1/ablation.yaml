# Added to ablation.db after study.yaml, and made effects.csv. Neither may ever change.
name: arms
data: {source: images.npz}
model: {width: 0.5}
train: {epochs: 2, batch_size: 8}
seeds: 3
ablate:
  design: factorial
  vary: {activation.order: 1, activation.init: random}
  controls: wider
  tune_lr: [0.001, 0.01]
  tune_seeds: 1
