title: "FicNet, Fig. 11: the number of criss-cross passes"
paper: FicNet
recipe: ficnet-resnet12-paper
rows:
  - name: L = 0
    set: {model.refiners.bcc: null}
  - name: L = 1
    set: {model.refiners.bcc.passes: 1}
  - name: L = 2
    set: {model.refiners.bcc.passes: 2}
    published: {cub: [80.97, 93.17]}
  - name: L = 3
    set: {model.refiners.bcc.passes: 3}
  - name: L = 4
    set: {model.refiners.bcc.passes: 4}
