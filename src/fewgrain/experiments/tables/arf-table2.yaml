title: "ARF-SFR-Net, Table 2: meta-iNat and tiered meta-iNat"
paper: ARF-SFR-Net
recipe: arf-sfr-paper
splits: [meta-inat, tiered-meta-inat]
note: >-
  The baselines train as ARF-SFR-Net does here; their published figures come from their own
  training.
rows:
  - name: ProtoNet
    parts: protonet
    published: {meta-inat: [53.78, 73.80], tiered-meta-inat: [35.47, 54.85]}
  - name: FRN
    parts: frn
    published: {meta-inat: [61.98, 80.04], tiered-meta-inat: [43.95, 63.45]}
  - name: Bi-FRN
    parts: bifrn
    published: {meta-inat: [66.07, 83.30], tiered-meta-inat: [46.64, 66.46]}
  - name: ARF-SFR-Net
    published: {meta-inat: [75.21, 88.95], tiered-meta-inat: [52.78, 73.67]}
  - name: ARF-SFR-Net, snapshots
    set: {train.schedule.shape: cosine, train.schedule.snapshots: 5}
    published: {meta-inat: [76.11, 89.90], tiered-meta-inat: [53.95, 75.08]}
