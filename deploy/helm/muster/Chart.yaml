apiVersion: v2
name: muster
description: A batch and gang scheduler for shared clusters that remembers every decision
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0" # ValidatingAdmissionPolicy is stable from here on.
