title: "FicNet, Fig. 9: the number of frequency components"
paper: FicNet
recipe: ficnet-resnet12-paper
note: >-
  Each row takes the M lowest frequencies.
rows:
  - name: M = 1
    set: {model.refiners.mfn.components: 1}
  - name: M = 2
    set: {model.refiners.mfn.components: 2}
  - name: M = 4
    set: {model.refiners.mfn.components: 4}
  - name: M = 8
    set: {model.refiners.mfn.components: 8}
  - name: M = 12
    set: {model.refiners.mfn.components: 12}
    published: {cub: [80.97, 93.17]}
  - name: M = 16
    set: {model.refiners.mfn.components: 16}
  - name: M = 25
    set: {model.refiners.mfn.components: 25}
