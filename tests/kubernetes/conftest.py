# These need a control plane, and run when named: `make test-kubernetes`.
collect_ignore = ["cluster"]
