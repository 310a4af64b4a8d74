# Any quantile of a house's price: at `under: u`, the share u / (u + 1) of houses cost no more than the prediction.
model: housing
dataset: housing.csv
task:
  kind: supervised
  objectives:
    under: {kind: under, column: median_house_value}
    over: {kind: over, column: median_house_value}
weights:
  under: {low: 0.1, high: 10}
  over: 1
