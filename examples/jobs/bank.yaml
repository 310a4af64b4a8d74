# Whom to call in a campaign: missed subscribers against wasted calls.
model: bank
dataset: bank.csv
task:
  kind: supervised
  objectives:
    missed: {kind: false_negative, column: y, positive: "yes"}
    wasted: {kind: false_positive, column: y, positive: "yes"}
