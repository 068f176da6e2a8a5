# `ablation plan` checks this file, and `ablation run` trains it. Run it again to resume or extend it.
# One value fixes a setting, a list offers choices, and {low, high} is a range.
name: starter

data:
  source: digits      # or cifar10, mnist, an .npz file, a folder of images
  # limit: 5000       # train on fewer images, to try things out

model:
  family: lenet       # or convnet, resnet, vgg, torchvision:resnet18, my_nets.py:build
  # For a model that is not built in, search its own arguments instead: args: {hidden: [32, 64]}
  width: {low: 0.25, high: 1.5, log: true}

activation:
  kind: [original, an]        # the model as written, and with activation networks
  order: {low: 1, high: 5}    # the polynomial's highest power
  sites: any                  # search the subsets; or all, conv, dense, names that `plan` lists

train:
  epochs: 8
  batch_size: 64
  lr: 0.01

seeds: 2              # runs of each config
search:
  trials: 10
  # max_parameters: 50000
