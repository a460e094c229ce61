# HPSv2's recipe: ViT-H/14 on the pairs of HPD v2. Raise `accumulate` until a step fits your GPUs.
images: [hpd_v2/train, hpd_v2/test]
encoder: open_clip:ViT-H-14/laion2b_s32b_b79k
feedback:
  - {format: hpd_v2, path: hpd_v2/train.json}
  - {format: hpd_v2, path: hpd_v2/test.json, ratio: 0}
split: {val: 0.01, test: 0}
train:
  mode: finetune
  data: all
  head: linear
  finetune:
    image_blocks: 20
    text_blocks: 11
    steps: 4000
    batch_size: 128
    accumulate: 1
    learning_rate: 3.3e-6
    head_learning_rate: 3.3e-6
    weight_decay: 0.35
    warmup_steps: 500
    gradient_checkpointing: true
