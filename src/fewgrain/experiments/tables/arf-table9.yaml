title: "ARF-SFR-Net, Table 9: the learned kernel sizes"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
note: >-
  The paper lists two layers of each branch, and does not say which two of Conv-4's four.
rows:
  - name: Conv-4
    published_kernels:
      cub: "spatial 3x5 7x3; frequency 3x5 3x5"
      dogs: "spatial 5x5 3x5; frequency 5x5 5x5"
      cars: "spatial 5x3 5x5; frequency 5x3 3x5"
  - name: ResNet-12
    recipe: arf-sfr-resnet12-paper
    published_kernels:
      cub: "spatial 3x3 7x7; frequency 5x3 3x3"
      dogs: "spatial 7x5 3x5; frequency 7x7 7x3"
      cars: "spatial 5x3 5x5; frequency 5x9 3x9"
