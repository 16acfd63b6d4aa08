"""Find what is wrong with manifests' scheduling before they reach a cluster."""
