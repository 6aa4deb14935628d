title: "ARF-SFR-Net, Table 7: with and without ARF"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
rows:
  - name: SFR-Net, Conv-4
    set: {model.backbone.arf: null}
    published: {cub: [78.33, 92.06], dogs: [68.01, 83.01], cars: [80.21, 93.15]}
  - name: ARF-SFR-Net, Conv-4
    against: SFR-Net, Conv-4
    published: {cub: [80.95, 92.84], dogs: [72.26, 86.68], cars: [85.24, 95.59]}
  - name: SFR-Net, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.backbone.arf: null}
    published: {cub: [83.31, 93.07], dogs: [77.14, 88.77], cars: [90.30, 96.57]}
  - name: ARF-SFR-Net, ResNet-12
    against: SFR-Net, ResNet-12
    recipe: arf-sfr-resnet12-paper
    published: {cub: [86.08, 94.83], dogs: [78.65, 90.20], cars: [91.24, 97.62]}
