"""`handrail tune`: training a LoRA adapter on labelled records. Only the trainer imports torch."""
