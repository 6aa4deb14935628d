title: "FicNet, Fig. 8: one frequency component at a time"
paper: FicNet
recipe: ficnet-resnet12-paper
splits: [mini-imagenet, cub]
rows:
  - name: Frequency (0, 0)
    set: {model.refiners.mfn.frequencies: [[0, 0]]}
  - name: Frequency (0, 1)
    set: {model.refiners.mfn.frequencies: [[0, 1]]}
  - name: Frequency (0, 2)
    set: {model.refiners.mfn.frequencies: [[0, 2]]}
  - name: Frequency (0, 3)
    set: {model.refiners.mfn.frequencies: [[0, 3]]}
  - name: Frequency (0, 4)
    set: {model.refiners.mfn.frequencies: [[0, 4]]}
  - name: Frequency (1, 0)
    set: {model.refiners.mfn.frequencies: [[1, 0]]}
  - name: Frequency (1, 1)
    set: {model.refiners.mfn.frequencies: [[1, 1]]}
  - name: Frequency (1, 2)
    set: {model.refiners.mfn.frequencies: [[1, 2]]}
  - name: Frequency (1, 3)
    set: {model.refiners.mfn.frequencies: [[1, 3]]}
  - name: Frequency (1, 4)
    set: {model.refiners.mfn.frequencies: [[1, 4]]}
  - name: Frequency (2, 0)
    set: {model.refiners.mfn.frequencies: [[2, 0]]}
  - name: Frequency (2, 1)
    set: {model.refiners.mfn.frequencies: [[2, 1]]}
  - name: Frequency (2, 2)
    set: {model.refiners.mfn.frequencies: [[2, 2]]}
  - name: Frequency (2, 3)
    set: {model.refiners.mfn.frequencies: [[2, 3]]}
  - name: Frequency (2, 4)
    set: {model.refiners.mfn.frequencies: [[2, 4]]}
  - name: Frequency (3, 0)
    set: {model.refiners.mfn.frequencies: [[3, 0]]}
  - name: Frequency (3, 1)
    set: {model.refiners.mfn.frequencies: [[3, 1]]}
  - name: Frequency (3, 2)
    set: {model.refiners.mfn.frequencies: [[3, 2]]}
  - name: Frequency (3, 3)
    set: {model.refiners.mfn.frequencies: [[3, 3]]}
  - name: Frequency (3, 4)
    set: {model.refiners.mfn.frequencies: [[3, 4]]}
  - name: Frequency (4, 0)
    set: {model.refiners.mfn.frequencies: [[4, 0]]}
  - name: Frequency (4, 1)
    set: {model.refiners.mfn.frequencies: [[4, 1]]}
  - name: Frequency (4, 2)
    set: {model.refiners.mfn.frequencies: [[4, 2]]}
  - name: Frequency (4, 3)
    set: {model.refiners.mfn.frequencies: [[4, 3]]}
  - name: Frequency (4, 4)
    set: {model.refiners.mfn.frequencies: [[4, 4]]}
