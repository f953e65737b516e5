"""From a folder or a name on the Hub to a model: files, labels, layouts and weights."""
