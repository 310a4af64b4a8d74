model: spring
dataset: measurements.csv # columns `time` and `position`, over a period or two around time 0
task:
  kind: oscillator
  input: time
  target: position
  frequency: 2
