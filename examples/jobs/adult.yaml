# Accuracy against demographic parity. `sex` measures the gap, and is not an input.
model: income
dataset: adult.csv
task:
  kind: supervised
  ignore: [fnlwgt]
  objectives:
    error: {kind: cross_entropy, column: income-per-year}
    parity: {kind: parity_gap, column: income-per-year, group: sex}
