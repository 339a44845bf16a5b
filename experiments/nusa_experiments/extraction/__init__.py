"""From images to a feature file: hold images out, train a backbone, embed."""
