description: RENet on Conv-4, tuned for short runs
extends: protonet
model:
  refiners: {scr: {}}
  head: {name: cca}
