"""The Kubernetes resource manager: pods and nodes in, bindings, placeholders and deletions out."""
