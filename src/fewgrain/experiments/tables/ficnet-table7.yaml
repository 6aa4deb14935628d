title: "FicNet, Table VII: MFN under other heads"
paper: FicNet
recipe: ficnet-resnet12-paper
splits: [cub, mini-imagenet]
note: >-
  ProtoNet* is cosine prototypes with the auxiliary loss.
rows:
  - name: ProtoNet*
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [73.13, null], mini-imagenet: [62.39, null]}
  - name: ProtoNet* + MFN
    set: {model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [78.91, null], mini-imagenet: [66.82, null]}
  - name: CAN
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: can}
    published: {cub: [77.22, null], mini-imagenet: [63.85, null]}
  - name: CAN + MFN
    set: {model.refiners.bcc: null, model.head: can}
    published: {cub: [79.18, null], mini-imagenet: [66.93, null]}
