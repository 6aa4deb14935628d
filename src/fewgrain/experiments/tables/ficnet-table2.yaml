title: "FicNet, Table II: CUB, Dogs and Cars"
paper: FicNet
recipe: ficnet-resnet12-paper
splits: [cub, dogs, cars-ficnet]
note: >-
  ProtoNet* is cosine prototypes with the auxiliary loss. Its 5-shot figure follows from the
  gain that the paper's text states.
rows:
  - name: ProtoNet*, Conv-4
    recipe: ficnet-paper
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
  - name: FicNet, Conv-4
    recipe: ficnet-paper
  - name: ProtoNet*, ResNet-12
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [73.13, 85.03]}
  - name: FicNet, ResNet-12
    published: {cub: [80.97, 93.17], dogs: [72.41, 85.11], cars: [86.81, 95.36]}
