"""`handrail tune`: training a LoRA adapter on labelled records. Only `trainer.py` imports torch."""
