# These need a control plane, and run when named: `make test-kubernetes`, `make test-kubelet`.
collect_ignore = ["cluster", "kubelet"]
