"""Numbers to classes: the paper's network and the kernel head."""
