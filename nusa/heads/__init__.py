"""Numbers to classes: the paper's network, the kernel head and a given linear layer."""
