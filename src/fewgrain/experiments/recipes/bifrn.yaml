description: Bi-FRN on Conv-4, tuned for short runs
extends: protonet
model:
  self_reconstruction: true
  head: {name: reconstruction}
