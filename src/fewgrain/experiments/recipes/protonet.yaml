description: ProtoNet on Conv-4, tuned for short runs
model:
  backbone: {name: conv4}
  head: {name: prototype, pool: false, temperature: 0.05}
train:
  images: 200000
  way: [6, 20]
  shot: 3
  query: 1
  rotations: 4
  augmentation: {min_area: 0.6}
  auxiliary: {weight: 0.7}
  optimizer: {name: muon, rate: 0.01}
