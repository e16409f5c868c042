description: For images, three convolutional blocks trained by SGD.
architecture: small_cnn
rule: cross_entropy
optimizer: {name: sgd, momentum: 0.9}
schedule: cosine
learning_rate: 0.02
batch_size: 128
l2: 0.0005
search:
  learning_rate: {low: 0.002, high: 0.2, log: true}
