description: CAN on Conv-4, tuned for short runs
extends: protonet
model:
  head: {name: can}
