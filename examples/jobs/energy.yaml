# Two targets that share one small network: `cooling` says how much the second one matters.
model: energy
dataset: ENB2012_data.xlsx
task:
  kind: supervised
  hidden: [16]
  objectives:
    heating: {kind: squared_error, column: Y1}
    cooling: {kind: squared_error, column: Y2}
weights:
  cooling: {low: 0.01, high: 100}
