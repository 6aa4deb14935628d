title: "ARF-SFR-Net, Table 3: CUB, Dogs and Cars"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
note: >-
  The baselines train as ARF-SFR-Net does here; their published figures come from their own
  training.
rows:
  - name: FRN, Conv-4
    parts: frn
    published: {cub: [74.90, 89.39], dogs: [60.41, 79.26], cars: [67.48, 87.97]}
  - name: Bi-FRN, Conv-4
    parts: bifrn
    published: {cub: [76.39, 90.61], dogs: [64.66, 81.27], cars: [75.33, 90.91]}
  - name: ARF-SFR-Net, Conv-4
    published: {cub: [80.95, 92.84], dogs: [72.26, 86.68], cars: [85.24, 95.59]}
  - name: ARF-SFR-Net, Conv-4, snapshots
    set: {train.schedule.shape: cosine, train.schedule.snapshots: 5}
    published: {cub: [83.20, 93.81], dogs: [75.45, 88.87], cars: [84.90, 95.51]}
  - name: FRN, ResNet-12
    parts: frn
    recipe: arf-sfr-resnet12-paper
    published: {cub: [82.86, 92.41], dogs: [76.76, 88.74], cars: [86.90, 95.69]}
  - name: Bi-FRN, ResNet-12
    parts: bifrn
    recipe: arf-sfr-resnet12-paper
    published: {cub: [82.03, 92.78], dogs: [77.40, 88.41], cars: [90.28, 97.26]}
  - name: ARF-SFR-Net, ResNet-12
    recipe: arf-sfr-resnet12-paper
    published: {cub: [86.08, 94.83], dogs: [78.65, 90.20], cars: [91.24, 97.62]}
  - name: ARF-SFR-Net, ResNet-12, snapshots
    recipe: arf-sfr-resnet12-paper
    set: {train.schedule.shape: cosine, train.schedule.snapshots: 5}
    published: {cub: [86.96, 95.23], dogs: [80.93, 90.68], cars: [92.62, 98.15]}
