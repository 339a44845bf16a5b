"""Features to class logits."""
