title: "FicNet, Table V: MFN and DCM"
paper: FicNet
recipe: ficnet-resnet12-paper
against: Neither (ProtoNet*)
note: >-
  ProtoNet* is cosine prototypes with the auxiliary loss. The published 5-shot figures of the
  first and third rows follow from the gains that the paper's text states.
rows:
  - name: Neither (ProtoNet*)
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [73.13, 85.03]}
  - name: MFN
    set: {model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [78.91, 90.87]}
  - name: DCM
    set: {model.refiners.mfn: null}
    published: {cub: [78.67, 91.26]}
  - name: MFN and DCM
    published: {cub: [80.97, 93.17]}
