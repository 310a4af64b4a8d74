model: restorer
dataset: pairs.npz # two arrays of pictures, `noisy` and `clean`
task:
  kind: restoration
  input: noisy
  target: clean
  width: 16
weights:
  error: 1
  structure: {low: 0.001, high: 0.3}
  roughness: {low: 0.001, high: 0.3}
