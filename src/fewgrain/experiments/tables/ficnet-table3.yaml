title: "FicNet, Table III: mini-ImageNet"
paper: FicNet
recipe: ficnet-resnet12-paper
splits: [mini-imagenet]
note: >-
  ProtoNet* is cosine prototypes with the auxiliary loss.
rows:
  - name: ProtoNet*
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {mini-imagenet: [62.39, null]}
  - name: CAN
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: can}
    published: {mini-imagenet: [63.85, null]}
  - name: RENet
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.refiners.scr: {}, model.head: cca}
  - name: FicNet
    published: {mini-imagenet: [67.82, 82.71]}
