name: own_module
datasets: ["sklearn:wine", "sklearn:digits"]
models: [dense, sam.yaml, {name: sam.yaml, radius: 0.0}]
noise: {types: [symmetric], rates: [0.4]}
seeds: 2
epochs: 30
