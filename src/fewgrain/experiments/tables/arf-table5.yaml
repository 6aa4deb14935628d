title: "ARF-SFR-Net, Table 5: where ARF sits in ResNet-12"
paper: ARF-SFR-Net
recipe: arf-sfr-resnet12-paper
rows:
  - name: Convolution 1 of every block
    set: {model.backbone.arf_blocks: [1, 2, 3, 4], model.backbone.arf_positions: [1]}
    published: {cub: [83.92, 93.41], dogs: [76.21, 88.64], cars: [88.87, 96.64]}
  - name: Convolution 2 of every block
    set: {model.backbone.arf_blocks: [1, 2, 3, 4], model.backbone.arf_positions: [2]}
    published: {cub: [86.11, 94.87], dogs: [78.68, 90.12], cars: [91.22, 97.70]}
  - name: Convolution 3 of every block
    set: {model.backbone.arf_blocks: [1, 2, 3, 4], model.backbone.arf_positions: [3]}
    published: {cub: [84.57, 94.05], dogs: [77.14, 89.31], cars: [89.86, 97.02]}
  - name: Convolution 2 of blocks 1 and 2
    set: {model.backbone.arf_blocks: [1, 2]}
    published: {cub: [86.10, 94.42], dogs: [78.16, 90.16], cars: [91.02, 97.28]}
  - name: Convolution 2 of blocks 2 and 3
    set: {model.backbone.arf_blocks: [2, 3]}
    published: {cub: [85.88, 94.57], dogs: [78.35, 90.08], cars: [91.15, 97.11]}
  - name: Convolution 2 of blocks 3 and 4
    set: {model.backbone.arf_blocks: [3, 4]}
    published: {cub: [86.08, 94.83], dogs: [78.65, 90.20], cars: [91.24, 97.62]}
