"""What is particular to the paper: CIFAR-10, the bundled files, the claims and Figure 1."""
