title: "FicNet, Table X: DCA beside other cross-attention"
paper: FicNet
recipe: ficnet-resnet12-paper
splits: [cub, mini-imagenet]
rows:
  - name: CAN
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: can}
    published: {cub: [77.22, null], mini-imagenet: [63.85, null]}
  - name: CCA
    set: {model.refiners.mfn: null, model.refiners.bcc: null, model.head: cca}
    published: {cub: [77.59, null], mini-imagenet: [64.29, null]}
  - name: DCA
    set: {model.refiners.mfn: null, model.refiners.bcc: null}
    published: {cub: [77.93, null], mini-imagenet: [65.03, null]}
  - name: DCM
    set: {model.refiners.mfn: null}
    published: {cub: [78.67, null], mini-imagenet: [66.26, null]}
  - name: MFN + CAN
    set: {model.refiners.bcc: null, model.head: can}
    published: {cub: [79.18, null], mini-imagenet: [66.93, null]}
  - name: MFN + DCA
    set: {model.refiners.bcc: null}
    published: {cub: [79.93, null], mini-imagenet: [67.21, null]}
  - name: MFN + BCC + CAN
    set: {model.head: can}
    published: {cub: [80.02, null], mini-imagenet: [67.25, null]}
  - name: MFN + BCC + DCA
    published: {cub: [80.97, null], mini-imagenet: [67.82, null]}
