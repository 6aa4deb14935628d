title: "ARF-SFR-Net, Table 6: the two branches"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
rows:
  - name: Spatial only, Conv-4
    against: Both, Conv-4
    set: {model.branches: [spatial]}
    published: {cub: [78.33, 91.06], dogs: [69.01, 85.41], cars: [81.21, 94.50]}
  - name: Frequency only, Conv-4
    against: Both, Conv-4
    set: {model.branches: [frequency]}
    published: {cub: [78.40, 92.20], dogs: [68.22, 82.58], cars: [78.97, 94.71]}
  - name: Both, Conv-4
    published: {cub: [80.95, 92.84], dogs: [72.26, 86.68], cars: [85.24, 95.59]}
  - name: Spatial only, ResNet-12
    against: Both, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.branches: [spatial]}
    published: {cub: [83.31, 93.47], dogs: [77.64, 88.87], cars: [90.90, 97.57]}
  - name: Frequency only, ResNet-12
    against: Both, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.branches: [frequency]}
    published: {cub: [83.55, 93.39], dogs: [76.98, 89.03], cars: [87.91, 96.88]}
  - name: Both, ResNet-12
    recipe: arf-sfr-resnet12-paper
    published: {cub: [86.08, 94.83], dogs: [78.65, 90.20], cars: [91.24, 97.62]}
