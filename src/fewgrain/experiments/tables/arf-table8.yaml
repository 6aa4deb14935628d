title: "ARF-SFR-Net, Table 8: the largest kernel size"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
rows:
  - name: At most 3, Conv-4
    set: {model.backbone.arf.max_size: 3, model.backbone.arf.step: null}
    published: {cub: [78.86, 91.47], dogs: [69.54, 84.93], cars: [82.18, 94.18]}
  - name: At most 5, Conv-4
    set: {model.backbone.arf.max_size: 5, model.backbone.arf.step: null}
    published: {cub: [79.63, 92.11], dogs: [70.82, 85.76], cars: [83.47, 94.86]}
  - name: At most 7, Conv-4
    set: {model.backbone.arf.max_size: 7, model.backbone.arf.step: null}
    published: {cub: [80.37, 92.56], dogs: [71.64, 86.21], cars: [84.53, 95.24]}
  - name: At most 9, Conv-4
    set: {model.backbone.arf.max_size: 9, model.backbone.arf.step: null}
    published: {cub: [80.95, 92.84], dogs: [72.26, 86.68], cars: [85.24, 95.59]}
  - name: At most 11, Conv-4
    set: {model.backbone.arf.max_size: 11, model.backbone.arf.step: null}
    published: {cub: [80.90, 92.89], dogs: [72.11, 86.81], cars: [85.20, 95.51]}
  - name: At most 3, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.backbone.arf.max_size: 3, model.backbone.arf.step: null}
    published: {cub: [84.21, 93.88], dogs: [77.36, 89.14], cars: [90.42, 97.05]}
  - name: At most 5, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.backbone.arf.max_size: 5, model.backbone.arf.step: null}
    published: {cub: [84.97, 94.21], dogs: [77.88, 89.53], cars: [90.86, 97.31]}
  - name: At most 7, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.backbone.arf.max_size: 7, model.backbone.arf.step: null}
    published: {cub: [85.54, 94.56], dogs: [78.68, 89.87], cars: [91.03, 97.48]}
  - name: At most 9, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.backbone.arf.max_size: 9, model.backbone.arf.step: null}
    published: {cub: [86.08, 94.83], dogs: [78.65, 90.20], cars: [91.24, 97.62]}
  - name: At most 11, ResNet-12
    recipe: arf-sfr-resnet12-paper
    set: {model.backbone.arf.max_size: 11, model.backbone.arf.step: null}
    published: {cub: [86.21, 94.65], dogs: [78.60, 90.31], cars: [91.02, 97.53]}
