# Table III: does U-net-AN denoise better than U-net?
name: table-3
data: {source: mnist, noise_variance: 0.05}
task: denoise
ablate:
  arms:
    literal AN: {activation.bound: none}
    U-net: {activation.kind: relu}
  tune_lr: true
published:
  U-net: {parameters: 231041, mse: 0.0144}
  U-net-AN: {parameters: 365761, mse: 0.0133, arm: reference}
