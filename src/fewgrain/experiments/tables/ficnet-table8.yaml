title: "FicNet, Table VIII: MFN beside other refiners"
paper: FicNet
recipe: ficnet-resnet12-paper
splits: [cub, mini-imagenet]
note: >-
  ProtoNet* is cosine prototypes with the auxiliary loss. SCE's published figure follows from
  the gain that the paper's text states.
rows:
  - name: ProtoNet*
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [73.13, null], mini-imagenet: [62.39, null]}
  - name: ProtoNet* + SCE
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.refiners.sce: {}, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {mini-imagenet: [63.19, null]}
  - name: ProtoNet* + SCR
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.refiners.scr: {}, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
  - name: ProtoNet* + MFN
    set: {model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [78.91, null], mini-imagenet: [66.82, null]}
