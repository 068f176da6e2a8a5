# The paper's text and its parameter counts describe different layers. The reference follows the counts.
name: text-readings
data: {source: cifar10}
ablate:
  arms:
    powers 0 to 5: {activation.order: 5}
    powers 1 to 5: {activation.order: 5, activation.constant_term: false}
    3x3 neighbours: {activation.kernel: 3}
    equation 2: {activation.dense_form: shared}
    ensemble: {activation.kind: ensemble}
    noisy: {activation.kind: noisy}
  tune_lr: true
