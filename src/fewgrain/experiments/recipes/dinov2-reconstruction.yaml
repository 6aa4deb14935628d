description: ARF-SFR-Net's head on frozen DINOv2-small; set model.backbone.frozen=false to fine-tune
model:
  image_size: 154
  backbone: {name: pretrained, model: vit_small_patch14_reg4_dinov2.lvd142m, frozen: true}
  head: {name: reconstruction}
train:
  images: 20000
  way: 10
  shot: 2
  query: 2
  rotations: 2
  optimizer: {name: adamw, rate: 0.0003}
  validation: {episodes: 200}
