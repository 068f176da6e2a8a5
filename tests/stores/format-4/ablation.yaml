# Added to ablation.db after study.yaml, and made effects.csv. Neither may ever change.
name: arms
data: {source: images.npz}
task: denoise
model: {width: 0.05}
train: {epochs: 2, batch_size: 8}
seeds: 2
weights: none
ablate:
  design: factorial
  vary: {activation.order: 1, activation.kind: polynomial}
