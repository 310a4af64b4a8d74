model: segmenter
dataset: scans.npz # two arrays, `picture` and `mask`; a mask has one pixel value for each class
task:
  kind: segmentation
  input: picture
  target: mask
