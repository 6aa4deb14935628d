title: "FicNet, Table IV: the metric"
paper: FicNet
recipe: ficnet-resnet12-paper
note: >-
  The paper's text gives 80.29 / 92.39 as the lowest figures, without naming their metric.
rows:
  - name: Manhattan
    set: {model.head.metric: manhattan}
  - name: Euclidean
    set: {model.head.metric: euclidean}
  - name: Cosine
    published: {cub: [80.97, 93.17]}
