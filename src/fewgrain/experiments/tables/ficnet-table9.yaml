title: "FicNet, Table IX: BCC and DCA"
paper: FicNet
recipe: ficnet-resnet12-paper
against: Neither
rows:
  - name: Neither
    set: {model.refiners.bcc: null, model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [78.91, 90.87]}
  - name: BCC
    set: {model.head: {name: prototype, metric: cosine, temperature: 0.2}}
    published: {cub: [79.18, 91.02]}
  - name: DCA
    set: {model.refiners.bcc: null}
    published: {cub: [79.93, 91.32]}
  - name: BCC and DCA
    published: {cub: [80.97, 93.17]}
