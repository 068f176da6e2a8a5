# Table IV: does U-net-AN denoise better than the other adaptive activations?
name: table-4
data: {source: mnist, noise_variance: 0.05}
task: denoise
ablate:
  arms:
    literal AN: {activation.bound: none}
    U-net: {activation.kind: relu}
    polynomial: {activation.kind: polynomial}
    inhibition: {activation.kind: inhibition}
    attention: {activation.kind: attention}
  tune_lr: true
published:
  U-net: {parameters: 231041, mse: 0.0144}
  polynomial: {parameters: 232641, mse: 0.0158}
  inhibition: {parameters: 231041, mse: 0.0144}
  attention: {parameters: 257985, mse: 0.0158}
  U-net-AN: {parameters: 365761, mse: 0.0133, arm: reference}
