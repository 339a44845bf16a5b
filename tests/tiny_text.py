"""Random texts, and a tiny text encoder for their words, which needs no download."""

import numpy as np

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
COMMON = [f"w{number}" for number in range(200)]
TELLING = ["apple", "brick", "cloud"]  # each is in the texts of one class only
WINDOW = 14  # tokens, between [CLS] and [SEP]


def texts_and_labels(n_texts, n_words, seed):
    """Return random texts, each with its label as one of its words."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(TELLING, n_texts)
    words = [[label, *rng.choice(COMMON, n_words - 1)] for label in labels]
    return [" ".join(rng.permutation(text)) for text in words], labels


def save_encoder(folder):
    """Save a sentence model with random weights in an empty folder, and return its name."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizerFast

    (folder / "vocab.txt").write_text("\n".join([*SPECIAL, *COMMON, *TELLING]))
    BertTokenizerFast.from_pretrained(folder, model_max_length=WINDOW + 2).save_pretrained(folder)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(SPECIAL + COMMON + TELLING),
        hidden_size=12,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=WINDOW + 2,
    )
    BertModel(config).save_pretrained(folder)
    return str(folder)
