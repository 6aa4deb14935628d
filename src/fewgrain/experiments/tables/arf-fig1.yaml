title: "ARF-SFR-Net, Fig. 1(a): Bi-FRN with fixed kernel sizes"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
rows:
  - name: 3x3
    parts: bifrn
    set: {model.backbone.kernel_size: 3}
  - name: 5x5
    parts: bifrn
    set: {model.backbone.kernel_size: 5}
  - name: 7x7
    parts: bifrn
    set: {model.backbone.kernel_size: 7}
  - name: 9x9
    parts: bifrn
    set: {model.backbone.kernel_size: 9}
