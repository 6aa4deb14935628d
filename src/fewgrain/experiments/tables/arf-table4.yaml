title: "ARF-SFR-Net, Table 4: where ARF sits in Conv-4"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
rows:
  - name: Blocks 1 and 2
    set: {model.backbone.arf_blocks: [1, 2]}
    published: {cub: [80.28, 92.36], dogs: [69.78, 85.18], cars: [82.11, 94.53]}
  - name: Blocks 2 and 3
    set: {model.backbone.arf_blocks: [2, 3]}
    published: {cub: [79.96, 92.08], dogs: [69.41, 84.86], cars: [81.76, 94.22]}
  - name: Blocks 3 and 4
    set: {model.backbone.arf_blocks: [3, 4]}
    published: {cub: [79.83, 91.94], dogs: [69.27, 84.73], cars: [81.63, 94.10]}
  - name: All four blocks
    set: {model.backbone.arf_blocks: [1, 2, 3, 4]}
    published: {cub: [80.95, 92.84], dogs: [72.26, 86.68], cars: [85.24, 95.59]}
